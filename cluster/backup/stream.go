package backup

import (
	"errors"
	"io"
	"sync"

	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// stream reads a pinned checkpoint's files, one after another.
type stream struct {
	folder  snapshot.Folder
	node    string
	pin     *replica.Pin
	suspect func(name string)
	// closed is called once.
	closed func()

	mu sync.Mutex
	// current reads the first of the unread files.
	unread  []snapshot.File
	current io.ReadCloser
	done    bool
}

func (s *stream) Read(into []byte) (count int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return 0, io.ErrClosedPipe
	}
	for count == 0 && len(into) > 0 {
		if len(s.unread) == 0 {
			return 0, io.EOF
		}
		if s.current == nil {
			s.current, err = s.folder.Open(s.unread[0])
		}
		if err == nil {
			count, err = s.current.Read(into)
		}
		if err == io.EOF { //nolint:errorlint // a reader never wraps it
			err = s.current.Close()
			s.current, s.unread = nil, s.unread[1:]
		}
		if err != nil {
			return 0, s.explain(err)
		}
	}
	return count, nil
}

func (s *stream) explain(err error) error {
	switch {
	case s.pin.Lost():
		return fault.New(apipb.Code_UNAVAILABLE, "node %q fell behind, and replaced its files with a snapshot; take the backup again", s.node)
	case disk.IsDamage(err):
		s.suspect(s.unread[0].Name)
		return fault.New(apipb.Code_DAMAGED, "on node %q, %v; take the backup from another node, or once this one has repaired itself", s.node, err)
	}
	return err
}

func (s *stream) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return nil
	}
	s.done = true
	if s.current != nil {
		err = s.current.Close()
	}
	if s.pin != nil {
		err = errors.Join(err, s.pin.Close())
	}
	s.closed()
	return err
}
