package query

import (
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A scan of dead letters stops once its work reaches scanWork. Work counts in bytes that are read or
// decompressed, so that is 65,536 index entries, about 7,000 small letters, or 32 MiB of large ones.
const (
	scanWork  = 32 << 20
	entryWork = 512
	readWork  = 4 << 10
)

// LetterScan goes through a bounded part of a group's dead-letter queue.
type LetterScan struct {
	Group   string
	Matcher *letters.Matcher
	// From and End are the offsets that are left. Scan moves From on, and End down to the queue's end.
	From, End uint64
	// Limit bounds the matches, which also end at limits.ReplyBytes. With 0 they are only counted.
	Limit int
	// Read asks for Letters.
	Read bool
	// TopicID is the queue that the offsets belong to. With 0, Scan takes the group's present one.
	TopicID uint64

	GroupID uint64
	Count   uint64
	Offsets []uint64
	// VisibleMs has, for each offset, when its letter was dead-lettered.
	VisibleMs []int64
	Letters   []*apipb.Delivery

	work, bytes int
}

// Scan goes on to the range's end, to the first match that does not fit, or until its work is used up.
func (s *LetterScan) Scan(r *Reader) error {
	for {
		from, exact := s.Matcher.Seek(s.From)
		request := &apipb.DeadLettersRequest{Group: s.Group, FromOffset: from}
		if exact {
			request.Limit = 1
		}
		page, err := r.DeadLetters(request)
		if err != nil {
			return err
		}
		if s.TopicID != 0 && page.TopicID != s.TopicID {
			s.From = s.End // The queue was deleted, and the offsets of a new one name other letters.
			return nil
		}
		s.GroupID, s.TopicID, s.End = page.GroupID, page.TopicID, min(s.End, page.End)
		for _, at := range page.Letters {
			if s.From = min(at.Offset, s.End); s.From == s.End || s.work >= scanWork {
				return nil
			}
			if fits, err := s.consider(r, at); !fits {
				return err
			}
			s.From++
		}
		if len(page.Letters) == 0 {
			s.From = s.End
			return nil
		}
	}
}

// consider adds a letter if it matches, and reports false if that must wait for the next page.
func (s *LetterScan) consider(r *Reader, at *statepb.Leased) (fits bool, err error) {
	if s.work += entryWork; !s.Matcher.Admits(at.Offset, at.VisibleMs) {
		return true, nil
	}
	reads := s.Read || s.Matcher.Reads()
	if !reads && s.Limit == 0 {
		s.Count++
		return true, nil
	}
	var letter *apipb.Delivery
	batch := r.Batch(s.TopicID, []*statepb.Leased{at})
	if reads {
		if letter, err = batch.Read(0); letter == nil {
			return err == nil, err
		}
		matches, inflated := s.Matcher.Matches(letter)
		if s.work += readWork + batch.Length(0) + inflated; !matches {
			return true, nil
		}
	}
	if s.Limit > 0 {
		if s.bytes += batch.Length(0); len(s.Offsets) == s.Limit || s.bytes > limits.ReplyBytes && len(s.Offsets) > 0 {
			return false, nil
		}
		s.Offsets, s.VisibleMs = append(s.Offsets, at.Offset), append(s.VisibleMs, at.VisibleMs)
	}
	if s.Count++; s.Read {
		letter.Topic, letter.Offset = limits.DeadLetterPrefix+s.Group, at.Offset
		s.Letters = append(s.Letters, letter)
	}
	return true, nil
}
