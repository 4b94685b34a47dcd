package kv

import "slices"

// pieceBytes is about one of Pebble's blocks. A row is never split over blocks, and a seek just
// before it reads its block whole. So a row of megabytes, which the cache cannot keep, would cost
// each such seek milliseconds.
const pieceBytes = 4 << 10

// WritePieces is Write for a value that may be large. The first piece is at the key, and each
// later one at the key and its number. No other key may start with this one.
func (k *Store) WritePieces(key Key, value Value) {
	encoded, err := value.MarshalVT()
	k.Fail(err)
	first := min(len(encoded), pieceBytes)
	k.Set(key, encoded[:first])
	next := uint64(1)
	for piece := range slices.Chunk(encoded[first:], pieceBytes) {
		k.Set(key.Uint(next), piece)
		next++
	}
	k.Scan(key.Uint(next), key.End(), func(stale Key, _ []byte) bool {
		k.Delete(stale)
		return true
	})
}

// ReadPieces decodes what WritePieces or Write stored, and reports whether there was a value.
func (k *Store) ReadPieces(key Key, into Value) (found bool) {
	var encoded []byte
	k.ScanPrefix(key, func(_ Key, piece []byte) bool {
		encoded, found = append(encoded, piece...), true
		return true
	})
	if found && k.err == nil {
		k.Fail(into.UnmarshalVT(encoded))
	}
	return found
}
