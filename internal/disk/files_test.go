package disk

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFillWithZerosKeepsWhatIsThere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folders", "file")
	must(t, errors.Join(MkdirDurable(filepath.Dir(path)), WriteFileAtomic(path, []byte("head"))))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	must(t, errors.Join(fillWithZeros(file, 1<<20+100), file.Close()))
	want := append([]byte("head"), make([]byte, 1<<20+96)...)
	if length, sum, err := ChecksumFile(path); err != nil || length != int64(len(want)) || sum != Checksum(Checksum(0, want[:9]), want[9:]) {
		t.Fatalf("the file has %d bytes, the checksum %x and the error %v", length, sum, err)
	}
}
