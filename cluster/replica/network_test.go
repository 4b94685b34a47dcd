package replica

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var (
	errDropped     = fault.New(apipb.Code_OUTCOME_UNKNOWN, "dropped by the test")
	errUnreachable = fault.New(apipb.Code_UNAVAILABLE, "no route")
)

// network carries calls between replicas in memory. It can cut links and tap calls.
type network struct {
	mu       sync.Mutex
	handlers map[string]*Handler
	// down has addresses that are isolated, and pairs of addresses that are cut apart.
	down    map[string]bool
	appends atomic.Int64
	// heartbeatDelay makes the replicas seem distant.
	heartbeatDelay atomic.Int64

	// onAppend may change or hold an append, and decides whether to pass it on.
	onAppend atomic.Pointer[func(to string, request *peerpb.AppendRequest, send func() error) error]
	onVote   atomic.Pointer[func(*peerpb.VoteRequest)]
}

func (w *network) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *network) isolate(n *node) { w.change(func() { w.down[n.self.PeerAddress] = true }) }
func (w *network) cut(a, b *node) {
	w.change(func() { w.down[a.self.PeerAddress+b.self.PeerAddress] = true })
}
func (w *network) heal() { w.change(func() { clear(w.down) }) }

// route returns nil if one address cannot reach another.
func (w *network) route(from, to string) *Handler {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.down[from] || w.down[to] || w.down[from+to] || w.down[to+from] {
		return nil
	}
	return w.handlers[to]
}

func (w *network) tapAppends(tap func(to string, request *peerpb.AppendRequest, send func() error) error) {
	w.onAppend.Store(&tap)
}

// dropAppendsFrom lets a leader stay leader but commit nothing.
func (w *network) dropAppendsFrom(leader *node) (restore func()) {
	w.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		if request.Leader.Id == leader.self.Id {
			return errDropped
		}
		return send()
	})
	return func() { w.onAppend.Store(nil) }
}

// awaitAppends lets the group run for a number of appends, empty ones included.
func (w *network) awaitAppends(r *rig, count int64) {
	r.t.Helper()
	goal := w.appends.Load() + count
	r.eventually("the leader has sent more appends", func() bool { return w.appends.Load() >= goal })
}

// endpoint is the network as one replica sees it.
type endpoint struct {
	network *network
	address string
}

func (endpoint) Attach(rpc.Peer, func() *peerpb.Route) {}
func (endpoint) AddressOf(server member.Server) string { return server.Address }
func (endpoint) NameOf(id string) string               { return id }

func (e endpoint) Peer(_, address string) rpc.Peer {
	return wire{rpc.Refuser{Err: errUnreachable}, e.network, e.address, address}
}

type wire struct {
	rpc.Refuser
	network  *network
	from, to string
}

func carry[Request interface{ CloneVT() Request }, Response any](ctx context.Context, w wire, request Request,
	handle func(*Handler, context.Context, Request) (*Response, error),
) (*Response, error) {
	handler := w.network.route(w.from, w.to)
	if handler == nil {
		return nil, errUnreachable
	}
	response, err := handle(handler, ctx, request.CloneVT())
	if w.network.route(w.to, w.from) == nil {
		return nil, errDropped
	}
	return response, err
}

func (w wire) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	time.Sleep(time.Duration(w.network.heartbeatDelay.Load()))
	return carry(ctx, w, request, (*Handler).Heartbeat)
}

func (w wire) Campaign(ctx context.Context, request *peerpb.CampaignRequest) (*peerpb.Done, error) {
	return carry(ctx, w, request, (*Handler).Campaign)
}

func (w wire) Install(ctx context.Context, request *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	return carry(ctx, w, request, (*Handler).Install)
}

func (w wire) Probe(ctx context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return carry(ctx, w, request, (*Handler).Probe)
}

func (w wire) Stage(ctx context.Context, request *peerpb.StageRequest, rest io.Reader) error {
	_, err := carry(ctx, w, request, func(h *Handler, ctx context.Context, request *peerpb.StageRequest) (*peerpb.Done, error) {
		return nil, h.Stage(ctx, request, rest)
	})
	return err
}

func (w wire) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	if tap := w.network.onVote.Load(); tap != nil {
		(*tap)(request)
	}
	return carry(ctx, w, request, (*Handler).Vote)
}

func (w wire) Append(ctx context.Context, request *peerpb.AppendRequest) (response *peerpb.AppendResponse, err error) {
	w.network.appends.Add(1)
	send := func() (err error) {
		response, err = carry(ctx, w, request, (*Handler).Append)
		rpc.NoteSent(ctx)
		return err
	}
	if tap := w.network.onAppend.Load(); tap != nil {
		err = (*tap)(w.to, request, send)
	} else {
		err = send()
	}
	return response, err
}
