package adminclient

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/admin"
)

type backupNode struct {
	apipb.UnimplementedAdminServer
}

func (backupNode) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c"}, nil
}

type opener = func(context.Context, *apipb.BackupRequest) (io.ReadCloser, error)

// backupThrough starts a fake node for each opener, and requests a backup from them.
func backupThrough(t *testing.T, timeout, stall time.Duration, openers ...opener) (io.ReadCloser, error) {
	config := Config{Timeout: timeout}
	for _, open := range openers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		apipb.RegisterAdminServer(server, backupNode{})
		admin.RegisterBackups(server, admin.BackupConfig{Open: open, Stall: stall})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		config.Servers = append(config.Servers, listener.Addr().String())
	}
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c.Backup(t.Context())
}

// source is an endless stream. Each read first calls next, and fails if next does.
type source struct {
	next   func() error
	closed chan struct{}
	close  func()
}

func newSource(next func() error) *source {
	s := &source{next: next, closed: make(chan struct{})}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	return s
}

func (s *source) open(context.Context, *apipb.BackupRequest) (io.ReadCloser, error) { return s, nil }

func (s *source) Read(into []byte) (int, error) {
	if err := s.next(); err != nil {
		return 0, err
	}
	return len(into), nil
}

func (s *source) Close() error {
	s.close()
	return nil
}

func (s *source) awaitClose(t *testing.T) {
	select {
	case <-s.closed:
	case <-time.After(time.Minute):
		t.Fatal("the node still holds the backup")
	}
}

func TestLongBackupOutlastsTheTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	reads := 0
	slow := newSource(func() error {
		if reads++; reads > 25 {
			return io.EOF
		}
		time.Sleep(timeout / 20)
		return nil
	})
	stream, err := backupThrough(t, timeout, 0, func(context.Context, *apipb.BackupRequest) (io.ReadCloser, error) {
		time.Sleep(timeout * 5 / 4) // Preparing the backup outlasts the timeout too.
		return slow, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if count, err := io.Copy(io.Discard, stream); err != nil || count != 25*256<<10 {
		t.Fatalf("got %d bytes, %v", count, err)
	}
}

func TestBackupFailsOnIdleTimeout(t *testing.T) {
	t.Parallel()
	reads := 0
	stream, err := backupThrough(t, 2*time.Second, 0, newSource(func() error {
		if reads++; reads > 1 {
			<-t.Context().Done()
		}
		return t.Context().Err()
	}).open)
	if err == nil {
		_, err = io.Copy(io.Discard, stream)
	}
	if err == nil || !strings.Contains(err.Error(), "sent nothing for 2s") {
		t.Fatalf("got %v", err)
	}
}

func TestBackupFailsOverOnlyBeforeFirstByte(t *testing.T) {
	refusing := func(code apipb.Code) opener {
		return func(context.Context, *apipb.BackupRequest) (io.ReadCloser, error) { return nil, fault.New(code, "no") }
	}
	reads := 0
	failing := newSource(func() error {
		if reads++; reads > 1 {
			return fault.New(apipb.Code_DAMAGED, "a bad file")
		}
		return nil
	})
	stream, err := backupThrough(t, time.Minute, 0, refusing(apipb.Code_UNAVAILABLE), refusing(apipb.Code_LIMIT_REACHED), failing.open)
	if err != nil {
		t.Fatal(err)
	}
	if count, err := io.Copy(io.Discard, stream); count == 0 || fault.CodeOf(err) != apipb.Code_DAMAGED {
		t.Fatalf("got %d bytes, %v", count, err)
	}
}

func TestNodeReleasesUnreadBackup(t *testing.T) {
	t.Parallel()
	endless := func() error { return nil }
	stalled, left := newSource(endless), newSource(endless)
	stream, err := backupThrough(t, time.Minute, time.Second, stalled.open)
	if err != nil {
		t.Fatal(err)
	}
	stalled.awaitClose(t)
	if _, err := io.Copy(io.Discard, stream); err == nil || !strings.Contains(err.Error(), "was not read for 1s") {
		t.Fatalf("a client that came back got %v", err)
	}

	if stream, err = backupThrough(t, time.Minute, time.Hour, left.open); err != nil {
		t.Fatal(err)
	}
	_ = stream.Close()
	left.awaitClose(t)
}
