package disk

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// ErrDamaged marks a file that no longer holds what was written to it.
var ErrDamaged = errors.New("damaged")

// IsDamage reports whether an error from reading a file that must be there says
// that its content is wrong or gone. A full disk or a wrong permission does not.
func IsDamage(err error) bool {
	return errors.Is(err, ErrDamaged) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, fs.ErrNotExist)
}

// CheckPrefix returns ErrDamaged unless a file starts with length bytes whose
// CRC-32C is sum.
func CheckPrefix(path string, length int64, sum uint32) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is %w: it is missing", path, ErrDamaged)
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	hash := crc32.New(castagnoli)
	switch read, err := io.CopyN(hash, file, length); {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%s is %w: it has %d of its %d bytes", path, ErrDamaged, read, length)
	case errors.Is(err, syscall.EIO):
		return fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	case err != nil:
		return err
	case hash.Sum32() != sum:
		return fmt.Errorf("%s is %w: it fails its checksum", path, ErrDamaged)
	}
	return nil
}
