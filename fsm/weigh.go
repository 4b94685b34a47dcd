package fsm

import "github.com/ferrymq/ferry/internal/pb/statepb"

// MeanMessageBytes is the mean size of a topic's messages, or 0 if it has none.
func (f *FSM) MeanMessageBytes(name string) uint64 {
	mean, _ := query(f, func() (uint64, error) {
		topic, _ := f.catalog.topics.Get(name)
		if index := f.queues.Index(topic.GetId()); index != nil && index.Count() > 0 {
			return index.Bytes() / index.Count(), nil
		}
		return 0, nil
	})
	return mean
}

// LeasedBytes is the memory that Read will take for some messages. It does not wait for apply.
func (f *FSM) LeasedBytes(leased []*statepb.Leased) (bytes int) {
	log := f.log.Load()
	for _, at := range leased {
		bytes += log.Length(at.Position)
	}
	return bytes
}
