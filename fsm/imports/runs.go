package imports

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// AtOffset is the place of a message in its topic.
func AtOffset(offset uint64) *statepb.ImportPlace {
	return &statepb.ImportPlace{Place: &statepb.ImportPlace_Offset{Offset: offset}}
}

// AtTimer is the place of a timer.
func AtTimer(position uint64) *statepb.ImportPlace {
	return &statepb.ImportPlace{Place: &statepb.ImportPlace_Timer{Timer: position}}
}

func isOffset(place *statepb.ImportPlace) bool {
	_, is := place.GetPlace().(*statepb.ImportPlace_Offset)
	return is
}

// RunWriter records where a stream's messages are, with one row for each run of them.
type RunWriter struct {
	kv     *kv.Store
	prefix kv.Key
	run    *statepb.ImportRun
	end    uint64
}

func (t Topic) runPrefix(stream string) kv.Key { return t.prefix.Byte('m').Text(stream) }

// Runs returns a writer for a stream. The caller flushes it.
func (t Topic) Runs(stream string) *RunWriter {
	return &RunWriter{kv: t.kv, prefix: t.runPrefix(stream)}
}

// Add takes the stream's offsets in rising order.
func (w *RunWriter) Add(offset uint64, place *statepb.ImportPlace) {
	if w.run == nil || offset != w.end || !isOffset(place) || !isOffset(w.run.First) || place.GetOffset() != w.run.First.GetOffset()+w.run.Count {
		w.Flush()
		w.run = &statepb.ImportRun{First: place}
	}
	w.run.Count++
	w.end = offset + 1
}

// Flush writes the last run.
func (w *RunWriter) Flush() {
	if w.run != nil {
		w.kv.Write(w.prefix.Uint(w.end), w.run)
		w.run = nil
	}
}

// Places returns where up to limit of a stream's messages in [from, to) are, and the offset
// below which that is all of them.
func (t Topic) Places(stream string, from, to uint64, limit int) (places []*statepb.ImportPlace, reached uint64) {
	prefix := t.runPrefix(stream)
	reached = to
	t.kv.Scan(prefix.Uint(from+1), prefix.End(), func(key kv.Key, value []byte) bool {
		run := &statepb.ImportRun{}
		t.kv.Fail(run.UnmarshalVT(value))
		end, _ := key[len(prefix):].CutUint()
		start := end - run.Count
		for offset := max(start, from); offset < min(end, to); offset++ {
			if len(places) == limit {
				reached = offset
				return false
			}
			if offset == start {
				places = append(places, run.First)
			} else {
				places = append(places, AtOffset(run.First.GetOffset()+offset-start))
			}
		}
		return end < to
	})
	return places, reached
}
