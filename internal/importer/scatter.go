package importer

import (
	"context"
	"math"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A topic that got nothing from a stream still has its position moved now and then, so that the
// next run need not read the stream from its start. That costs a call for each topic.
const (
	bookmarkRecords         = 10_000
	bookmarkRecordsPerTopic = 100
)

// scanCursor is how far a run has read a stream that feeds several topics.
type scanCursor struct {
	next uint64
	// passed has the first offset of each topic that was not in the plan when it was met. Such a
	// topic may be newer than the survey.
	passed map[string]uint64
}

// scatter deals one stream's items to the topics that they are for. Each topic has a position of
// its own, since a run may be limited to some topics, and a topic may be deleted and imported again.
type scatter struct {
	target *target
	plan   *plan
	stream string
	cursor *scanCursor
	// readers and strict are for the lanes.
	readers []*apipb.ImportReader
	strict  bool
	// perRecord is how many of the stream's offsets each record of the source takes.
	perRecord uint64

	filled map[*lane]struct{}
	bytes  int
}

func (im *Importer) newScatter(plan *plan, stream string) *scatter {
	s := &scatter{target: im.target, plan: plan, stream: stream, cursor: im.cursors[stream], perRecord: 1, filled: make(map[*lane]struct{})}
	if s.cursor == nil {
		s.cursor = &scanCursor{next: math.MaxInt64, passed: make(map[string]uint64)}
		for topic := range s.topics {
			s.cursor.next = min(s.cursor.next, s.target.existing(topic, stream).next())
		}
		if s.cursor.next == math.MaxInt64 {
			s.cursor.next = 0
		}
		im.cursors[stream] = s.cursor
	}
	for topic, offset := range s.cursor.passed {
		if plan.topics[topic] != nil {
			s.cursor.next = min(s.cursor.next, offset)
			delete(s.cursor.passed, topic)
		}
	}
	return s
}

func (s *scatter) topics(yield func(string) bool) {
	for name, topic := range s.plan.topics {
		if !topic.isDeadLetters() && !yield(name) {
			return
		}
	}
}

// wants reports whether Ferry has yet to get a topic's item at an offset.
func (s *scatter) wants(topic string, offset uint64) bool {
	if planned := s.plan.topics[topic]; planned != nil {
		return !planned.isDeadLetters() && offset >= s.target.existing(topic, s.stream).next()
	}
	if _, met := s.cursor.passed[topic]; !met {
		s.cursor.passed[topic] = offset
	}
	return false
}

// add takes wanted items in order of offset.
func (s *scatter) add(ctx context.Context, topic string, item *apipb.ImportItem) error {
	lane := s.lane(topic)
	s.filled[lane] = struct{}{}
	if s.bytes += lane.add(item); lane.full() || s.bytes >= batchBytes {
		return s.flush(ctx, item.Offset+1)
	}
	return nil
}

func (s *scatter) lane(topic string) *lane {
	lane := s.target.lane(topic, s.stream)
	lane.readers, lane.strict = s.readers, s.strict
	return lane
}

func (s *scatter) flush(ctx context.Context, next uint64) error {
	for lane := range s.filled {
		if err := lane.flush(ctx, next, 0); err != nil {
			return err
		}
	}
	clear(s.filled)
	s.bytes = 0
	return nil
}

// commit says that every item below an offset has been added. It also moves the readers.
func (s *scatter) commit(ctx context.Context, next uint64) error {
	if err := s.flush(ctx, next); err != nil {
		return err
	}
	far := (bookmarkRecords + bookmarkRecordsPerTopic*uint64(len(s.plan.topics))) * s.perRecord
	if len(s.readers) == 0 && next <= s.cursor.next {
		return nil
	}
	for topic := range s.topics {
		existing := s.target.existing(topic, s.stream)
		to, hasReaders := existing.next(), existing != nil && len(existing.position.GetReaders()) > 0
		if distance(to, next) >= far {
			to = next
		} else if !hasReaders {
			continue
		}
		lane := s.lane(topic)
		if !hasReaders { // They would tie a group to a topic that it does not read.
			lane.readers = nil
		}
		if err := lane.flush(ctx, to, 0); err != nil {
			return err
		}
	}
	s.cursor.next = max(s.cursor.next, next)
	return nil
}
