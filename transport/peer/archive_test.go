package peer

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type watchedArchive struct {
	io.Reader
	read   atomic.Bool
	closed chan struct{}
}

func (w *watchedArchive) Read(into []byte) (int, error) {
	w.read.Store(true)
	return w.Reader.Read(into)
}

func (w *watchedArchive) Close() error {
	close(w.closed)
	return nil
}

func TestAnArchiveIsSentOnlyOnceItIsRead(t *testing.T) {
	data := bytes.Repeat([]byte("archive"), chunkBytes/2)
	archives := []*watchedArchive{
		{Reader: bytes.NewReader(data)}, {Reader: bytes.NewReader(data)},
		{Reader: io.MultiReader(bytes.NewReader(data[:chunkBytes+1]), iotest.ErrReader(errReached))},
	}
	for _, archive := range archives {
		archive.closed = make(chan struct{})
	}
	p := newPair(t, func(p *pair) {
		p.callee.service.archives = func(_ context.Context, shard uint32, _ time.Duration) (io.ReadCloser, int64, error) {
			return archives[shard], int64(len(data)), nil
		}
	})
	open := func(shard uint32) io.ReadCloser {
		opening, cancel := context.WithCancel(p.ctx)
		defer cancel()
		stream, size, err := p.caller.Archive(opening, "b", p.address, shard, time.Minute)
		if must(t, err); size != int64(len(data)) {
			t.Fatalf("the size is %d", size)
		}
		t.Cleanup(func() { must(t, stream.Close()) })
		return stream
	}
	unread, whole, failing := open(0), open(1), open(2)
	if got, err := io.ReadAll(whole); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d of %d bytes, and %v", len(got), len(data), err)
	}
	wantFault(t, failed(io.ReadAll(failing)), apipb.Code_LIMIT_REACHED, "reached the node")
	must(t, unread.Close())
	for _, archive := range archives {
		<-archive.closed
	}
	if archives[0].read.Load() {
		t.Fatal("the node read an archive that was never asked for")
	}
	_, _, err := p.caller.Archive(p.ctx, "z", p.address, 0, time.Minute)
	wantFault(t, err, apipb.Code_UNAVAILABLE, "this is node b")
}
