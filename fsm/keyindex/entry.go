package keyindex

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	scopeBits = 16
	hashBits  = 64 - scopeBits
	copyScope = 0
)

// Term is a message id or a key.
type Term struct {
	Text string
	IsID bool
}

func (t Term) hash() uint64 { return hashOf(xxhash.Sum64String(t.Text), t.IsID) }

// hashOf keeps an id apart from a key with the same text.
func hashOf(sum uint64, isID bool) uint64 {
	if isID {
		sum = ^sum
	}
	return sum >> scopeBits
}

// Entry says that the record at a position may have a term. Hashes collide and records die, so
// the caller checks the record.
type Entry struct {
	// label is the term's hash, and then the scope.
	label    uint64
	Position uint64
}

func (e Entry) hash() uint64 { return e.label >> scopeBits }

// IsCopy reports whether the record is a dead letter or a redriven copy.
func (e Entry) IsCopy() bool { return uint16(e.label) == copyScope }

// MayBeIn reports whether the record may be in a topic, or be a copy of a message there.
func (e Entry) MayBeIn(topic uint64) bool { return e.IsCopy() || uint16(e.label) == scopeOf(topic) }

func scopeOf(topic uint64) uint16 { return uint16(topic%(1<<scopeBits-1)) + 1 }

func compare(a, b Entry) int {
	if a.hash() != b.hash() {
		return cmp.Compare(a.hash(), b.hash())
	}
	return cmp.Compare(b.Position, a.Position)
}

var keysField = (&apipb.Message{}).ProtoReflect().Descriptor().Fields().ByName("keys").Number()

// appendEntries appends an entry for a record's id, and one for each of its keys.
func appendEntries(entries []Entry, position uint64, payload []byte) ([]Entry, error) {
	var stored statepb.Record
	if err := stored.UnmarshalVTUnsafe(payload); err != nil {
		return entries, err
	}
	scope := uint64(copyScope)
	if stored.Origin == nil {
		scope = uint64(scopeOf(stored.TopicId))
	}
	entries = append(entries, Entry{Term{stored.Id, true}.hash()<<scopeBits | scope, position})
	// Decoding the whole message would build a map of its properties.
	for fields := stored.Message; len(fields) > 0; {
		number, _, size := protowire.ConsumeField(fields)
		if size < 0 {
			return entries, protowire.ParseError(size)
		}
		if number == keysField {
			key, _ := protowire.ConsumeBytes(fields[protowire.SizeTag(number):size])
			entries = append(entries, Entry{hashOf(xxhash.Sum64(key), false)<<scopeBits | scope, position})
		}
		fields = fields[size:]
	}
	return entries, nil
}

// sorted returns entries that are in order of position in the order of a run, without repeats.
// Hashes are spread evenly, so one pass into buckets leaves little to compare.
func sorted(entries []Entry) []Entry {
	bucketBits := bits.Len(uint(len(entries) / 4))
	shift, starts := 64-bucketBits, make([]int32, 1<<bucketBits+1)
	for _, entry := range entries {
		starts[entry.label>>shift]++
	}
	for i := 1; i < len(starts); i++ {
		starts[i] += starts[i-1]
	}
	result := make([]Entry, len(entries))
	for _, entry := range entries {
		starts[entry.label>>shift]--
		result[starts[entry.label>>shift]] = entry
	}
	for i := range len(starts) - 1 {
		slices.SortFunc(result[starts[i]:starts[i+1]], compare)
	}
	return slices.Compact(result)
}
