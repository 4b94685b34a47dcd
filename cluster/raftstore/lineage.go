package raftstore

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk"
)

// maxSpans is how many terms a lineage remembers.
const maxSpans = 1024

// Span is a run of entries that one leader wrote in one term. It is stored as:
//
//	0       8      16     24        32
//	+-------+------+------+---------+
//	| first | last | term |  began  |
//	+-------+------+------+---------+
type Span struct {
	First, Last, Term uint64
	// BeganMs is when the leader wrote its first entry, in Unix milliseconds. It tells
	// apart two leaders of one term, which there can be once a voter has forgotten its
	// vote. It is 0 if that entry was never seen, and the run may then start before First.
	BeganMs int64
}

const spanBytes = 32

// Lineage says which leader wrote each entry of a history, compacted or not. So two
// histories can be compared at any index, which no digest allows. Its spans are in
// order, and leave out what the node never saw. Methods return a changed copy.
type Lineage []Span

// SpanOf is what one entry says of its history. Raft opens each term with a no-op.
func SpanOf(entry *raft.Log) Span {
	span := Span{First: entry.Index, Last: entry.Index, Term: entry.Term}
	if entry.Type == raft.LogNoop {
		span.BeganMs = entry.AppendedAt.UnixMilli()
	}
	return span
}

// At is the lineage of which only one entry's index and term are known.
func At(index, term uint64) Lineage {
	if index == 0 {
		return nil
	}
	return Lineage{{First: index, Last: index, Term: term}}
}

// End returns the last span, or a zero one.
func (l Lineage) End() Span {
	if len(l) == 0 {
		return Span{}
	}
	return l[len(l)-1]
}

// Through drops what follows an index.
func (l Lineage) Through(index uint64) (kept Lineage) {
	for _, span := range l {
		if span.First <= index {
			span.Last = min(span.Last, index)
			kept = append(kept, span)
		}
	}
	return kept
}

// Then adds what another lineage of the same history knows past this one's end.
func (l Lineage) Then(later Lineage) Lineage {
	l = slices.Clone(l)
	for _, span := range later {
		l.Add(span)
	}
	return l
}

// Add is Then for one span, in place.
func (l *Lineage) Add(span Span) {
	switch end := l.End(); {
	case span.Last <= end.Last:
	case len(*l) > 0 && span.Term == end.Term:
		(*l)[len(*l)-1].Last = span.Last
	case span.Term < end.Term || span.First <= end.Last:
		// What was known is of a history that has been overwritten since.
		*l = Lineage{span}
	default:
		*l = append((*l)[max(len(*l)+1-maxSpans, 0):], span)
	}
}

// Covers reports whether the lineage knows who wrote an entry.
func (l Lineage) Covers(index uint64) bool { return index > 0 && l.Through(index).End().Last == index }

// Contradicts reports whether no one history can have both lineages.
func (l Lineage) Contradicts(other Lineage) bool { return l.anyPair(other, Span.Contradicts) }

// HasOtherLeaderIn reports whether the two have different leaders for one term.
func (l Lineage) HasOtherLeaderIn(other Lineage) bool { return l.anyPair(other, Span.hasOtherLeader) }

func (l Lineage) anyPair(other Lineage, test func(a, b Span) bool) bool {
	return slices.ContainsFunc(l, func(a Span) bool {
		return slices.ContainsFunc(other, func(b Span) bool { return test(a, b) })
	})
}

// Contradicts reports whether no one history can have both spans.
func (s Span) Contradicts(other Span) bool {
	switch {
	case s.Term < other.Term:
		return s.Last >= other.First
	case s.Term > other.Term:
		return other.Last >= s.First
	}
	return s.hasOtherLeader(other)
}

func (s Span) hasOtherLeader(other Span) bool {
	switch {
	case s.Term != other.Term:
		return false
	case s.BeganMs != 0 && other.First < s.First, other.BeganMs != 0 && s.First < other.First:
		return true
	}
	return s.BeganMs != 0 && other.BeganMs != 0 && s.BeganMs != other.BeganMs
}

func (s Span) appendTo(payload []byte) []byte {
	for _, field := range []uint64{s.First, s.Last, s.Term, uint64(s.BeganMs)} {
		payload = binary.LittleEndian.AppendUint64(payload, field)
	}
	return payload
}

func decodeSpan(encoded []byte) Span {
	field := func(i int) uint64 { return binary.LittleEndian.Uint64(encoded[8*i:]) }
	return Span{First: field(0), Last: field(1), Term: field(2), BeganMs: int64(field(3))}
}

// readOptional returns nil for a file that is missing or damaged. That is safe:
// the node only knows less when it compares histories.
func readOptional(path string, shortest int) ([]byte, error) {
	framed, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !disk.IsDamage(err) {
		return nil, err
	}
	payload, _ := unframe(framed, shortest)
	return payload, nil
}

func readLineage(path string) (saved Lineage, err error) {
	payload, err := readOptional(path, 0)
	for ; len(payload) >= spanBytes; payload = payload[spanBytes:] {
		saved.Add(decodeSpan(payload))
	}
	return saved, err
}

// Lineage returns that of the whole history, to the log's end.
func (l *Log) Lineage() Lineage {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.lineage)
}

// SpanThrough returns the last span of Lineage().Through(index).
func (l *Log) SpanThrough(index uint64) Span {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, span := range slices.Backward(l.lineage) {
		if span.First <= index {
			span.Last = min(span.Last, index)
			return span
		}
	}
	return Span{}
}

// SaveLineage durably notes the lineage of committed entries that the log will not hold.
// It comes before a Reset, and before the commit of the snapshot that leads to one.
func (l *Log) SaveLineage(lineage Lineage) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.saveLineage(lineage)
}

func (l *Log) saveLineage(lineage Lineage) error {
	return l.writer.do("store the log's lineage", func() error {
		var payload []byte
		for _, span := range lineage {
			payload = span.appendTo(payload)
		}
		l.saved = lineage
		return l.config.Reserve.WriteFileAtomic(l.config.path(lineageFile), frame(payload))
	})
}

// Fingerprint tells an entry from another of the same index and term. It is never 0.
func Fingerprint(entry *raft.Log) uint64 {
	if len(entry.Extensions) != checksumBytes {
		return 1
	}
	return uint64(binary.LittleEndian.Uint32(entry.Extensions))<<32 | uint64(uint32(SpanOf(entry).BeganMs)<<1|1)
}
