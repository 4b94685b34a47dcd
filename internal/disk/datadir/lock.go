package datadir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// lockFolder locks the folder itself, so that no file is made in one that then
// turns out to be foreign. The kernel drops the lock when the process ends.
func lockFolder(path string) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("data folder: %w", err)
	}
	err = unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		return folder, nil
	}
	_ = folder.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "data folder %s is locked by another ferry process; stop that one or use another folder", path)
	}
	return nil, fmt.Errorf("lock data folder %s: %w", path, err)
}
