package fsm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ferrymq/ferry/internal/disk"
)

// Checked yields the file from a stream that starts with it, and reads no further.
// Unless the bytes are those that were written, it ends with disk.ErrDamaged.
func (f File) Checked(stream io.Reader) io.Reader {
	return &checkedReader{file: f, stream: stream}
}

type checkedReader struct {
	file     File
	stream   io.Reader
	read     int64
	checksum uint32
}

func (r *checkedReader) Read(into []byte) (int, error) {
	left := r.file.Length - r.read
	if left == 0 && r.checksum != r.file.listed.Crc32C {
		return 0, r.file.damaged("it fails its checksum")
	} else if left == 0 {
		return 0, io.EOF
	}
	count, err := r.stream.Read(into[:min(int64(len(into)), left)])
	r.read, r.checksum = r.read+int64(count), disk.Checksum(r.checksum, into[:count])
	switch {
	case errors.Is(err, io.EOF) && count > 0:
		err = nil
	case errors.Is(err, io.EOF):
		err = r.file.damaged(fmt.Sprintf("it has %d of its %d bytes", r.read, r.file.Length))
	case errors.Is(err, syscall.EIO):
		err = r.file.damaged(err.Error())
	}
	return count, err
}

func (f File) damaged(why string) error {
	return fmt.Errorf("%s is %w: %s", f.Name, disk.ErrDamaged, why)
}

// Open reads a file of a retained checkpoint, as Checked does.
func (d Folder) Open(file File) (io.ReadCloser, error) {
	opened, err := os.Open(d.path(file.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, file.damaged("it is missing")
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{file.Checked(opened), opened}, nil
}

// Create durably makes a file that the folder lacks.
func (d Folder) Create(file File, content io.Reader) error {
	path := d.path(file.Name)
	if err := disk.MkdirDurable(filepath.Dir(path)); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, disk.FileMode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(out, content); err == nil {
		err = out.Sync()
	}
	return errors.Join(err, out.Close(), disk.SyncDir(filepath.Dir(path)))
}
