package serve

import (
	"bufio"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	timeout = time.Minute
	// echo is a code that every rig answers with the request's body.
	echo = 9000
	// tested is a code for a test's own handler.
	tested = 9001
)

// fakeHost has a leader until lose is called.
type fakeHost struct {
	lost chan struct{}
	lose func()
}

func (*fakeHost) Identity() *apipb.Identity                    { return &apipb.Identity{ClusterId: "c"} }
func (*fakeHost) Presences(context.Context) []cluster.Presence { return nil }

func (h *fakeHost) Leadership() cluster.Leadership {
	select {
	case <-h.lost:
		return cluster.Leadership{}
	default:
		return cluster.Leadership{LeaderID: "leader", Changed: h.lost}
	}
}

// rig is a server with a test's own handlers, and the smallest budget. At the end, all its memory must be free.
type rig struct {
	*Server
	t     *testing.T
	host  *fakeHost
	level atomic.Uint32
}

func newRig(t *testing.T, handlers map[int]Handler) *rig {
	r := &rig{t: t, host: &fakeHost{lost: make(chan struct{})}}
	r.host.lose = sync.OnceFunc(func() { close(r.host.lost) })
	r.level.Store(featureLevel)
	env := Env{
		Host: r.host, Level: r.level.Load, Conns: &Registry{}, Metrics: metrics.New(), Logger: hclog.NewNullLogger(),
		Memory: memory.New(memory.Config{Bytes: memory.LeastBytes}),
	}
	r.Server = New(env, func(_ Env, table Table) {
		table.Add(Handler{Name: "Echo", Serve: func(call *Call) (*remoting.Frame, error) { return Reply(call.Request.Body), nil }}, echo)
		for code, handler := range handlers {
			table.Add(handler, code)
		}
	})
	t.Cleanup(func() {
		if r.Close(); env.Memory.InFlight() != 0 {
			t.Errorf("%d bytes are still reserved", env.Memory.InFlight())
		}
	})
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) accept(socket net.Conn) {
	watched := r.config.Memory.Watch(socket, false, func() {})
	r.Serve(listener.Accepted{Conn: watched, Memory: watched})
}

// pipe has no buffer, so a write returns only once the other end has read it.
func (r *rig) pipe() net.Conn {
	ours, theirs := net.Pipe()
	r.accept(theirs)
	r.t.Cleanup(func() { _ = ours.Close() })
	return ours
}

func (r *rig) dial(options remoting.Options) *remoting.Conn {
	options.Dial = func(context.Context, string, string) (net.Conn, error) { return r.pipe(), nil }
	conn, err := remoting.Dial(r.t.Context(), "", options)
	r.check(err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) call(conn *remoting.Conn, code int, pairs ...string) *remoting.Frame {
	r.t.Helper()
	reply, err := conn.Call(r.t.Context(), remoting.NewFrame(code, nil, pairs...))
	r.check(err)
	return reply
}

// exchange writes bytes to a new connection, and returns the replies up to the count or the connection's end.
func (r *rig) exchange(data []byte, count int) (replies []*remoting.Frame) {
	socket := r.pipe()
	r.check(socket.SetDeadline(time.Now().Add(timeout)))
	go func() { _, _ = socket.Write(data) }()
	for from := bufio.NewReader(socket); len(replies) < count; {
		reply, err := remoting.ReadFrame(from, remoting.FrameBytes)
		if failure, ok := err.(net.Error); ok && failure.Timeout() { //nolint:errorlint // It is not wrapped.
			r.t.Fatal("the connection was neither answered nor closed")
		} else if err != nil {
			break
		}
		replies = append(replies, reply)
	}
	return replies
}

// counted sums a counter's series that have a label's value.
func (r *rig) counted(name, label string) (sum float64) {
	families, err := r.config.Metrics.Registry.Gather()
	r.check(err)
	for _, family := range families {
		for _, metric := range family.Metric {
			for _, pair := range metric.Label {
				if family.GetName() == name && pair.GetValue() == label {
					sum += metric.GetCounter().GetValue()
				}
			}
		}
	}
	return sum
}
