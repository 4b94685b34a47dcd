package queue

import (
	"encoding/binary"
	"io"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A bitmap's encoding depends on when checkpoints ran, so the state hash cannot use the stored
// bytes of a row that holds one.

// HashCursor writes a stored cursor's logical content.
func HashCursor(hash io.Writer, level uint32, stored []byte) error {
	state := &statepb.Cursor{}
	if err := state.UnmarshalVT(stored); err != nil {
		return err
	}
	bitmaps := []*[]byte{&state.Finished, &state.Passed}
	for _, selector := range state.Selectors {
		bitmaps = append(bitmaps, &selector.Waiting)
	}
	return hashRow(hash, level, state, bitmaps...)
}

// HashIndex writes a stored index extent's logical content.
func HashIndex(hash io.Writer, level uint32, stored []byte) error {
	state := &statepb.Index{}
	if err := state.UnmarshalVT(stored); err != nil {
		return err
	}
	state.Unfiled = 0
	return hashRow(hash, level, state, &state.Removed)
}

func hashRow(hash io.Writer, level uint32, row kv.Value, bitmaps ...*[]byte) error {
	for _, bitmap := range bitmaps {
		set, err := decodeAckSet(0, *bitmap)
		if err != nil {
			return err
		}
		if level >= 3 {
			invertIfDense(hash, set.above)
		}
		writeMembers(hash, set.above)
		*bitmap = nil
	}
	rest, err := row.MarshalVT()
	_, _ = hash.Write(rest)
	return err
}

// invertIfDense turns a set into its bounds and its gaps, if those are fewer. Behind an
// unfinished message an ack set has every later offset, long after retention has deleted those
// messages.
func invertIfDense(hash io.Writer, set *roaring64.Bitmap) {
	if set.IsEmpty() {
		return
	}
	if first, last := set.Minimum(), set.Maximum(); (last-first)/2 < set.GetCardinality() {
		// Members are written in rising order, so this falling pair cannot be the start of another
		// set.
		_ = binary.Write(hash, binary.LittleEndian, []uint64{last + 1, first})
		set.Flip(first, last+1)
	}
}

// writeMembers gives the same bytes for the same set, however it was built, which encodeBitmap
// does not.
func writeMembers(hash io.Writer, set *roaring64.Bitmap) {
	members := make([]uint64, 512)
	for iterator := set.ManyIterator(); ; {
		count := iterator.NextMany(members)
		if count == 0 {
			return
		}
		_ = binary.Write(hash, binary.LittleEndian, members[:count]) // A hash does not fail.
	}
}
