package kv

import "encoding/binary"

// Varints encodes numbers for a value. Unlike a Key, the result does not sort.
func Varints(numbers ...uint64) []byte {
	encoded := make([]byte, 0, 48)
	for _, number := range numbers {
		encoded = binary.AppendUvarint(encoded, number)
	}
	return encoded
}

// CutVarints undoes Varints, and gives 0 for each number past the end. Pebble
// checks its blocks, so a value is as it was written.
func CutVarints(encoded []byte, numbers ...*uint64) (rest []byte) {
	for _, number := range numbers {
		var size int
		*number, size = binary.Uvarint(encoded)
		encoded = encoded[max(size, 0):]
	}
	return encoded
}
