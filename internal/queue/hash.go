package queue

import (
	"io"

	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/store"
)

// A bitmap's encoding depends on when checkpoints ran, so the stored bytes of a
// row that holds one will not do for the state hash.

// HashCursor writes a stored cursor's logical content.
func HashCursor(hash io.Writer, stored []byte) error {
	state := &statepb.Cursor{}
	if err := state.UnmarshalVT(stored); err != nil {
		return err
	}
	bitmaps := []*[]byte{&state.Finished, &state.Passed}
	for _, selector := range state.Selectors {
		bitmaps = append(bitmaps, &selector.Waiting)
	}
	return hashRow(hash, state, bitmaps...)
}

// HashIndex writes a stored index extent's logical content.
func HashIndex(hash io.Writer, stored []byte) error {
	state := &statepb.Index{}
	if err := state.UnmarshalVT(stored); err != nil {
		return err
	}
	return hashRow(hash, state, &state.Removed)
}

func hashRow(hash io.Writer, row store.Value, bitmaps ...*[]byte) error {
	for _, bitmap := range bitmaps {
		set, err := decodeAckSet(0, *bitmap)
		if err != nil {
			return err
		}
		set.writeMembers(hash)
		*bitmap = nil
	}
	rest, err := row.MarshalVT()
	_, _ = hash.Write(rest)
	return err
}
