package archive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const files = "the bytes of some files"

func encode(t testing.TB, filesBytes int64) []byte {
	encoded, err := Encode(&statepb.ArchiveHeader{Node: "n1", Manifest: []byte("list"), FilesBytes: filesBytes}, io.NopCloser(strings.NewReader(files)))
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(iotest.OneByteReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode(source io.Reader) (string, error) {
	r, err := NewReader(source)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(r)
	return string(content), err
}

func preamble(version, length uint32) []byte {
	return appendChecksum(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(magic), version), length))
}

func TestAnArchiveReadsBackHoweverItArrives(t *testing.T) {
	data := encode(t, int64(len(files)))
	for _, arrive := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		r, err := NewReader(arrive(bytes.NewReader(data)))
		if err != nil || r.Header.Node != "n1" || r.Size != int64(len(data)) {
			t.Fatalf("got %+v, %v", r, err)
		}
		if err := iotest.TestReader(r, []byte(files)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryWrongBitAndEveryCutIsRefused(t *testing.T) {
	data := encode(t, int64(len(files)))
	for bit := range 8 * len(data) {
		spoilt, want := slices.Clone(data), apipb.Code_DAMAGED
		if spoilt[bit/8] ^= 1 << (bit % 8); bit/8 < len(magic) {
			want = apipb.Code_BAD_REQUEST
		}
		if _, err := decode(bytes.NewReader(spoilt)); fault.CodeOf(err) != want {
			t.Fatalf("with bit %d flipped: %v", bit, err)
		}
	}
	for length := 1; length < len(data); length++ {
		if _, err := decode(bytes.NewReader(data[:length])); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Fatalf("with %d of %d bytes: %v", length, len(data), err)
		}
	}
}

func TestRefusalsSayWhy(t *testing.T) {
	for says, data := range map[string][]byte{
		"it is empty":                    nil,
		"not a Ferry backup":             []byte("id,body\n"),
		"gzip -dc":                       []byte("\x1f\x8b\x08 and the rest of a long stream"),
		"version 3, and this":            preamble(3, 0),
		"header of 4294967295 bytes":     preamble(1, 1<<32-1),
		"cut short, after 20 bytes":      preamble(1, longestHeader),
		"header does not parse":          appendChecksum(append(preamble(1, 1), 0xff)),
		"claims -1 bytes":                encode(t, -1),
		"claims 9223372036854775807":     encode(t, 1<<63-1),
		"more bytes follow its end":      append(encode(t, int64(len(files))), 0),
		"cut short, after 96 of its 109": encode(t, 1<<40)[:96],
	} {
		if _, err := decode(bytes.NewReader(data)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

func TestAFailedSourceIsNotCalledDamage(t *testing.T) {
	data, failure := encode(t, int64(len(files))), errors.New("the network failed")
	for length := range len(data) + 1 {
		if _, err := decode(io.MultiReader(bytes.NewReader(data[:length]), iotest.ErrReader(failure))); !errors.Is(err, failure) {
			t.Fatalf("after %d bytes: %v", length, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	sound := encode(f, int64(len(files)))
	f.Add(sound)
	f.Add(preamble(1, 100))
	f.Add(appendChecksum(preamble(1, 0)))
	f.Fuzz(func(t *testing.T, data []byte) {
		// No mutation finds another input with the right SHA-256.
		if content, err := decode(bytes.NewReader(data)); (err == nil) != bytes.Equal(data, sound) || err == nil && content != files {
			t.Fatalf("got %q, %v", content, err)
		}
	})
}
