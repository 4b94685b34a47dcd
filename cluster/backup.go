package cluster

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/archive"
	store "github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// maxBackups bounds the backups that one node streams at a time. Each keeps the files
// of a checkpoint on disk.
const maxBackups = 2

// Backup returns an archive of a new checkpoint, for Restore. It works on any node.
// Barrier gives the index of an entry that follows all that the archive must hold; that,
// and applying the entry here, may take up to patience.
//
// The checkpoint's files stay until Close, which may be called beside a Read, and twice.
func (n *Node) Backup(ctx context.Context, patience time.Duration, barrier func(context.Context) (uint64, error)) (io.ReadCloser, error) {
	if n.shelf.backups.Add(1) > maxBackups {
		n.shelf.backups.Add(-1)
		return nil, fault.New(apipb.Code_LIMIT_REACHED,
			"node %q is streaming %d backups, which is the limit; wait for one to end, or use another node", n.self.Name, maxBackups)
	}
	b := &backup{node: n}
	header := &statepb.ArchiveHeader{ClusterId: n.clusterID(), Node: n.self.Name, Version: n.self.Version, TakenMs: n.Now()}
	err := n.catchUp(ctx, patience, barrier)
	if err == nil {
		err = b.borrow(ctx)
	}
	if err == nil {
		b.unread, err = fsm.Files(b.loan.snapshot.Manifest)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	header.Index, header.Manifest = b.loan.snapshot.Index, b.loan.snapshot.Manifest
	header.FeatureLevel, header.FilesBytes = n.fsm.ClusterLevel(), totalLength(b.unread)
	encoded, err := archive.Encode(header, b)
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	n.logger.Info("streaming a backup", "index", header.Index, "bytes", header.FilesBytes)
	return struct {
		io.Reader
		io.Closer
	}{encoded, b}, nil
}

func (n *Node) catchUp(ctx context.Context, patience time.Duration, barrier func(context.Context) (uint64, error)) error {
	ctx, cancel := within(ctx, n.ctx, patience)
	defer cancel()
	index, err := barrier(ctx)
	if err == nil && !poll(ctx, 5*time.Millisecond, func() bool { return n.machine.applied() >= index }) {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q has applied entries up to %d, and a backup needs %d; use a node that has caught up",
			n.self.Name, n.machine.applied(), index)
	}
	return err
}

// backup reads a borrowed checkpoint's files as one stream.
type backup struct {
	node     *Node
	loan     *loan
	installs int64

	mu sync.Mutex
	// current reads the first of the unread files.
	unread  []fsm.File
	current io.ReadCloser
	closed  bool
}

func (b *backup) borrow(ctx context.Context) error {
	n := b.node
	if err := n.acquire(ctx, n.lifecycle, busyLifecycle); err != nil {
		return err
	}
	defer n.lifecycle.release()
	if err := n.checkpoint(); err != nil {
		return err
	}
	b.loan, b.installs = n.shelf.lend(), n.shelf.installs.Load()
	return n.compact()
}

func (b *backup) Read(into []byte) (count int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, io.ErrClosedPipe
	}
	for count == 0 && len(into) > 0 {
		if len(b.unread) == 0 {
			return 0, io.EOF
		}
		if b.current == nil {
			b.current, err = stateFolder(b.node.dir).Open(b.unread[0])
		}
		if err == nil {
			count, err = b.current.Read(into)
		}
		if err == io.EOF { //nolint:errorlint // a reader never wraps it
			err = b.current.Close()
			b.current, b.unread = nil, b.unread[1:]
		}
		if err != nil {
			return 0, b.explain(err)
		}
	}
	return count, nil
}

func (b *backup) explain(err error) error {
	n := b.node
	switch {
	case n.shelf.installs.Load() != b.installs:
		return fault.New(apipb.Code_UNAVAILABLE, "node %q fell behind, and replaced its files with a snapshot; take the backup again", n.self.Name)
	case store.IsDamage(err):
		n.suspect(b.unread[0].Name)
		return fault.New(apipb.Code_DAMAGED, "on node %q, %v; take the backup from another node, or once this one has repaired itself", n.self.Name, err)
	}
	return err
}

func (b *backup) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	if b.current != nil {
		err = b.current.Close()
	}
	if b.loan != nil {
		err = errors.Join(err, b.loan.Close())
	}
	b.node.shelf.backups.Add(-1)
	return err
}
