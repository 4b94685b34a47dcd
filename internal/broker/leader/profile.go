package leader

import (
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// profileTopics bounds the topics that are tracked for one consumer.
	profileTopics = 64
	// crowdedFor outlasts the back-off between two tries of a crowded poll.
	crowdedFor = 4 * maxBackoff
)

// profile is what the leader has seen of how a consumer reads.
type profile struct {
	// lite says that the consumer has subscribed to lite topics.
	lite bool
	// heartbeats says that the consumer sends them, so it is running while they arrive.
	heartbeats bool
	// sharedID says that other processes use the consumer's id too.
	sharedID bool
	// maxMessageBytes is from the last poll. yields says that the consumer has been leased a
	// larger message while another consumer could take it.
	maxMessageBytes uint32
	yields          bool
	// polls is by topic.
	polls map[string]*lastPoll
	// crowded has, for each topic, when the consumer last held too much to be given a suspect there.
	crowded map[string]time.Time
}

type lastPoll struct {
	filterKey uint64
	// atMs is in cluster time.
	atMs int64
}

// withProfile visits a consumer's profile under the lock, if the consumer has a session.
func (s *sessions) withProfile(group, id string, visit func(*profile)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client := s.byGroup[group][id]; client != nil {
		visit(&client.profile)
	}
}

// full reports whether the consumer may poll topics that are not tracked.
func (p *profile) full() bool { return len(p.polls) == profileTopics }

func (p *profile) notePoll(topic string, filterKey uint64, nowMs int64) {
	if last := p.polls[topic]; last != nil {
		*last = lastPoll{filterKey, nowMs}
	} else if !p.full() {
		if p.polls == nil {
			p.polls = make(map[string]*lastPoll)
		}
		p.polls[strings.Clone(topic)] = &lastPoll{filterKey, nowMs}
	}
}

func (p *profile) noteCrowded(topic string) {
	if p.crowded == nil {
		p.crowded = make(map[string]time.Time)
	}
	p.crowded[strings.Clone(topic)] = time.Now()
}

// mustDrain reports whether a push consumer gets nothing from a topic for now, so that it
// comes to hold few enough messages for a suspect that waits in another topic.
func (p *profile) mustDrain(topic string) bool {
	maps.DeleteFunc(p.crowded, func(_ string, at time.Time) bool { return time.Since(at) >= crowdedFor })
	_, waitsHere := p.crowded[topic]
	return len(p.crowded) > 0 && !waitsHere
}

// filtersInUse returns the keys of the filters with which a group's running consumers poll a
// topic. The list is incomplete if one of them may use a filter that this leader has not seen.
func (s *sessions) filtersInUse(group, topic string) (keys []uint64, incomplete bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.byGroup[group] {
		if client.calls == 0 && (!client.heartbeats || !client.live()) {
			continue
		}
		if last := client.polls[topic]; last != nil {
			keys = append(keys, last.filterKey)
		} else if len(client.polls) == 0 || client.full() {
			incomplete = true
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), incomplete
}
