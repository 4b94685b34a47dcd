package peer

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// ArchiveHandler takes a backup of the node's replica of a shard, and gives its size.
type ArchiveHandler func(ctx context.Context, shard uint32, patience time.Duration) (io.ReadCloser, int64, error)

// Archive is ArchiveHandler on another node. That node sends nothing until the first Read, and
// keeps the archive until Close, which may be called during a Read. ctx bounds only the opening.
func (t *Transport) Archive(ctx context.Context, nodeID, address string, shard uint32, patience time.Duration) (_ io.ReadCloser, size int64, err error) {
	remote := client{transport: t, group: t.groups.root.Load(), id: nodeID, address: address}
	conn, err := remote.connect(ctx, bulkLane)
	if err != nil {
		return nil, 0, err
	}
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(lasting, func() { t.pool.release(conn) })
	defer context.AfterFunc(ctx, func() { cancel(nil) })()
	download := &download{cancel: cancel, address: address, stall: t.stall}
	var first *peerpb.ArchiveChunk
	if download.stream, err = peerpb.NewPeerClient(conn).Archive(lasting); err != nil {
		err = fromStatus(err, address, false)
	} else {
		// A failed Send says only that the stream has ended. Recv says why.
		_ = download.stream.Send(&peerpb.ArchiveRequest{Route: remote.route(), Shard: shard, PatienceMs: patience.Milliseconds()})
		first, err = download.receive(patience + t.stall)
	}
	if err != nil {
		cancel(nil)
		return nil, 0, err
	}
	return download, first.Size, nil
}

type download struct {
	cancel  context.CancelCauseFunc
	address string
	stall   time.Duration
	stream  peerpb.Peer_ArchiveClient
	begun   bool
	unread  []byte
}

func (d *download) receive(within time.Duration) (*peerpb.ArchiveChunk, error) {
	watchdog := time.AfterFunc(within, func() { d.cancel(errStalled(within)) })
	chunk, err := d.stream.Recv()
	switch stalled := !watchdog.Stop(); {
	case err == nil || errors.Is(err, io.EOF):
		return chunk, err
	case stalled:
		return nil, errStalled(within)
	}
	return nil, fromStatus(err, d.address, false)
}

func (d *download) Read(into []byte) (int, error) {
	if !d.begun {
		d.begun = true
		_ = d.stream.Send(&peerpb.ArchiveRequest{}) // As above.
	}
	for len(d.unread) == 0 {
		chunk, err := d.receive(d.stall)
		if err != nil {
			return 0, err
		}
		d.unread = chunk.Data
	}
	count := copy(into, d.unread)
	d.unread = d.unread[count:]
	return count, nil
}

func (d *download) Close() error {
	d.cancel(nil)
	return nil
}

func (s *server) Archive(stream peerpb.Peer_ArchiveServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	if _, err := s.admit(&peerpb.ForwardRequest{Route: request.Route}); err != nil {
		return toStatus(err)
	} else if s.archives == nil {
		return toStatus(ErrStarting)
	}
	archive, size, err := s.archives(stream.Context(), request.Shard, time.Duration(request.PatienceMs)*time.Millisecond)
	if err != nil {
		return toStatus(err)
	}
	defer func() { _ = archive.Close() }() // It was only read.
	if err := stream.Send(&peerpb.ArchiveChunk{Size: size}); err != nil {
		return err
	}
	if _, err := stream.Recv(); err != nil {
		return err
	}
	// The codec has copied a message by the time Send returns, so one buffer will do.
	chunk := make([]byte, chunkBytes)
	for left := size; left > 0; left -= chunkBytes {
		data := chunk[:min(left, chunkBytes)]
		if _, err := io.ReadFull(archive, data); err != nil {
			return toStatus(err)
		}
		if err := stream.Send(&peerpb.ArchiveChunk{Data: data}); err != nil {
			return err
		}
	}
	return nil
}
