package broker

import (
	"slices"
	"strings"
)

// habits is what the leader has seen of how a consumer reads.
type habits struct {
	// lite says that it has subscribed to lite topics.
	lite bool
	// beats says that it sends heartbeats, so it is running while those come.
	beats bool
	// filters has the key of its last filter on each topic.
	filters map[string]uint64
}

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

// filtersInUse returns the keys of the filters that a group's running consumers poll a topic with.
func (c *clients) filtersInUse(group, topic string) (keys []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, who := range c.byGroup[group] {
		if key, polls := who.filters[topic]; polls && (who.calls > 0 || who.beats && who.heardWithin(listedFor) && !who.lapsed()) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
