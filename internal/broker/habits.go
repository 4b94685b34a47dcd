package broker

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// habits is what the leader has seen of how a consumer reads.
type habits struct {
	// lite says that it has subscribed to lite topics.
	lite bool
	// beats says that it sends heartbeats, so it is running while those come.
	beats bool
	// sharedID says that other processes use its id too.
	sharedID bool
	// maxMessageBytes is that of its last poll, and yields says that it has met a larger
	// message while another consumer was there to take it.
	maxMessageBytes uint32
	yields          bool
	// filters has the key of its last filter on each topic.
	filters map[string]uint64
	// polledMs has the cluster time of its last poll of each of those topics.
	polledMs map[string]*int64
	// crowded has, for each topic, when it lately held too much to be given a suspect there.
	crowded map[string]time.Time
}

// crowdedFor outlasts the pause between two looks of a crowded poll.
const crowdedFor = 4 * longestPause

// habitTopics bounds the topics whose filters are known of one client.
const habitTopics = 64

func (c *clients) note(group, id string, change func(*habits)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who := c.byGroup[group][id]; who != nil {
		change(&who.habits)
	}
}

func (h *habits) notePoll(topic string, filterKey uint64) {
	if old, known := h.filters[topic]; known && old == filterKey || !known && len(h.filters) == habitTopics {
		return
	}
	if h.filters == nil {
		h.filters = make(map[string]uint64)
	}
	h.filters[strings.Clone(topic)] = filterKey
}

// notePollTime follows notePoll.
func (h *habits) notePollTime(topic string, now int64) {
	if _, known := h.filters[topic]; !known {
		return
	}
	if h.polledMs == nil {
		h.polledMs = make(map[string]*int64)
	}
	if h.polledMs[topic] == nil { // Each assignment would need a copy of the name.
		h.polledMs[strings.Clone(topic)] = new(int64)
	}
	*h.polledMs[topic] = now
}

func (h *habits) noteCrowded(topic string) {
	if h.crowded == nil {
		h.crowded = make(map[string]time.Time)
	}
	h.crowded[strings.Clone(topic)] = time.Now()
}

// mustDrain reports whether a push consumer gets nothing of a topic for now, so that it
// comes to hold few enough messages for a suspect that waits in another.
func (h *habits) mustDrain(topic string) bool {
	maps.DeleteFunc(h.crowded, func(_ string, at time.Time) bool { return time.Since(at) >= crowdedFor })
	_, waitsHere := h.crowded[topic]
	return len(h.crowded) > 0 && !waitsHere
}

// filtersInUse returns the keys of the filters that a group's running consumers poll a
// topic with. It is unsure if one of them may use a filter that this leader has not seen.
func (c *clients) filtersInUse(group, topic string) (keys []uint64, unsure bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, who := range c.byGroup[group] {
		if who.calls == 0 && (!who.beats || !who.heardWithin(listedFor) || who.lapsed()) {
			continue
		}
		if key, polls := who.filters[topic]; polls {
			keys = append(keys, key)
		} else if len(who.filters) == 0 || len(who.filters) == habitTopics {
			unsure = true
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), unsure
}
