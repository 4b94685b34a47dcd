package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var errDropped = fault.New(apipb.Code_OUTCOME_UNKNOWN, "dropped by the test")

// network maps made-up addresses to loopback ports, so a node keeps its address
// over a restart with no race for the port. It also cuts links and taps calls.
type network struct {
	mu       sync.Mutex
	ports    map[string]string
	isolated map[string]bool
	open     map[string][]net.Conn
	appends  atomic.Int64

	// Each tap may change or hold a call, and decides whether to pass it on.
	onAppend atomic.Pointer[func(to string, request *peerpb.AppendRequest, send func() error) error]
	onFetch  atomic.Pointer[func(ctx context.Context)]
	onStage  atomic.Pointer[func(header *peerpb.StageRequest, rest io.Reader) io.Reader]
}

func newNetwork() *network {
	return &network{ports: map[string]string{}, isolated: map[string]bool{}, open: map[string][]net.Conn{}}
}

func (w *network) listen(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ports[address] = listener.Addr().String()
	return listener
}

func (w *network) unlisten(address string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.ports, address)
}

func (w *network) dial(ctx context.Context, from, to string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isolated[from] || w.isolated[to] || w.ports[to] == "" {
		return nil, fmt.Errorf("no route to %s", to)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", w.ports[to])
	if err == nil {
		w.open[from], w.open[to] = append(w.open[from], conn), append(w.open[to], conn)
	}
	return conn, err
}

func (w *network) isolate(n *node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isolated[n.address] = true
	for _, conn := range w.open[n.address] {
		_ = conn.Close() // Some are closed already.
	}
}

func (w *network) heal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.isolated)
}

func (w *network) isIsolated(address string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.isolated[address]
}

func (w *network) tapAppends(tap func(to string, request *peerpb.AppendRequest, send func() error) error) {
	w.onAppend.Store(&tap)
}

// dropAppendsFrom lets a leader stay leader but commit nothing.
func (w *network) dropAppendsFrom(leader *node) (restore func()) {
	id := leader.id()
	w.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		if request.Leader.Id == id {
			return errDropped
		}
		return send()
	})
	return func() { w.onAppend.Store(nil) }
}

type tapped struct {
	rpc.Transport
	network *network
}

func (t tapped) Peer(id, address string) rpc.Peer {
	return tappedPeer{t.Transport.Peer(id, address), t.network, address}
}

type tappedPeer struct {
	rpc.Peer
	network *network
	address string
}

func (p tappedPeer) Append(ctx context.Context, request *peerpb.AppendRequest) (response *peerpb.AppendResponse, err error) {
	p.network.appends.Add(1)
	tap := p.network.onAppend.Load()
	if tap == nil {
		return p.Peer.Append(ctx, request)
	}
	err = (*tap)(p.address, request, func() (err error) {
		response, err = p.Peer.Append(ctx, request)
		return err
	})
	return response, err
}

func (p tappedPeer) Stage(ctx context.Context, header *peerpb.StageRequest, rest io.Reader) error {
	if tap := p.network.onStage.Load(); tap != nil {
		rest = (*tap)(header, rest)
	}
	return p.Peer.Stage(ctx, header, rest)
}

func (p tappedPeer) Fetch(ctx context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	if tap := p.network.onFetch.Load(); tap != nil {
		(*tap)(ctx)
	}
	return p.Peer.Fetch(ctx, request)
}

// awaitAppends lets the cluster run for a number of appends, empty ones included.
func (w *network) awaitAppends(r *rig, count int64) {
	r.t.Helper()
	goal := w.appends.Load() + count
	r.eventually("the leader has sent more appends", func() bool { return w.appends.Load() >= goal })
}
