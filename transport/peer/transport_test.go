package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFault(t *testing.T, err error, code apipb.Code, says string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v (%v), want %v saying %q", fault.CodeOf(err), err, code, says)
	}
}

func failed(_ any, err error) error { return err }

// recorder is a node that counts the calls that reach it, and refuses them all.
type recorder struct {
	calls atomic.Int64
	stage func(io.Reader) error
}

var errReached = fault.New(apipb.Code_LIMIT_REACHED, "reached the node")

func (r *recorder) reach() error {
	r.calls.Add(1)
	return errReached
}

func (r *recorder) Heartbeat(context.Context, *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Append(context.Context, *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Vote(context.Context, *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Campaign(context.Context, *peerpb.CampaignRequest) (*peerpb.Done, error) {
	return nil, r.reach()
}

func (r *recorder) Install(context.Context, *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Probe(context.Context, *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Hash(context.Context, *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Adopt(context.Context, *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Survey(context.Context, *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Admit(context.Context, *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Announce(context.Context, *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Leave(context.Context, *peerpb.LeaveRequest) (*peerpb.Done, error) {
	return nil, r.reach()
}

func (r *recorder) Rejoin(context.Context, *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Fetch(context.Context, *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	return nil, r.reach()
}

func (r *recorder) Stage(_ context.Context, _ *peerpb.StageRequest, rest io.Reader) error {
	if r.stage != nil {
		return r.stage(rest)
	}
	return r.reach()
}

// pair is a caller and the node "b" that it calls, both of cluster "c" at epoch 1.
type pair struct {
	ctx            context.Context
	caller, callee *Transport
	node           *recorder
	address        string
	dials          atomic.Int64
	forwarded      atomic.Pointer[ForwardHandler]
}

func (p *pair) handleForwarded(handler ForwardHandler) { p.forwarded.Store(&handler) }

func attach(transport *Transport, node rpc.Peer, self *peerpb.Route) {
	transport.Attach(node, func() *peerpb.Route { return self })
}

func newPair(t *testing.T, prepare ...func(*pair)) *pair {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &pair{ctx: ctx, node: &recorder{}, address: listener.Addr().String()}
	p.callee = New(Config{Forwarded: func(ctx context.Context, method string, request []byte) ([]byte, error) {
		return (*p.forwarded.Load())(ctx, method, request)
	}})
	p.caller = New(Config{Dial: func(ctx context.Context, address string) (net.Conn, error) {
		p.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}})
	attach(p.caller, nil, &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "a"})
	attach(p.callee, p.node, &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "b"})
	p.handleForwarded(func(context.Context, string, []byte) ([]byte, error) { return nil, p.node.reach() })
	for _, step := range prepare {
		step(p)
	}
	served := make(chan error, 1)
	go func() { served <- p.callee.Serve(listener) }()
	t.Cleanup(func() {
		cancel()
		must(t, errors.Join(p.caller.Close(), p.callee.Close(), <-served))
	})
	return p
}

func (p *pair) forward(ctx context.Context, request []byte) ([]byte, error) {
	return p.caller.Forward(ctx, "b", p.address, "method", request)
}

func (p *pair) stage(rest io.Reader) error {
	return p.caller.Peer("b", p.address).Stage(p.ctx, &peerpb.StageRequest{}, rest)
}

// callAll makes every call but the six by which a node enters or returns.
func (p *pair) callAll(id string) []error {
	remote := p.caller.Peer(id, p.address)
	return []error{
		failed(remote.Heartbeat(p.ctx, &peerpb.HeartbeatRequest{})),
		failed(remote.Append(p.ctx, &peerpb.AppendRequest{})),
		failed(remote.Vote(p.ctx, &peerpb.VoteRequest{})),
		failed(remote.Campaign(p.ctx, &peerpb.CampaignRequest{})),
		failed(remote.Install(p.ctx, &peerpb.InstallRequest{})),
		remote.Stage(p.ctx, &peerpb.StageRequest{}, strings.NewReader("data")),
		failed(remote.Fetch(p.ctx, &peerpb.FetchRequest{})),
		failed(remote.Hash(p.ctx, &peerpb.HashRequest{})),
		failed(remote.Leave(p.ctx, &peerpb.LeaveRequest{})),
		failed(p.caller.Forward(p.ctx, id, p.address, "method", nil)),
	}
}

func TestCallsReachTheirNodeOnFourConnections(t *testing.T) {
	p := newPair(t)
	for _, err := range p.callAll("b") {
		wantFault(t, err, apipb.Code_LIMIT_REACHED, "reached the node")
	}
	if p.dials.Load() != 4 {
		t.Fatalf("made %d connections", p.dials.Load())
	}
}

func TestMisroutedCallsAreRefused(t *testing.T) {
	for says, self := range map[string]*peerpb.Route{
		"this is node z":        {ClusterId: "c", Epoch: 1, NodeId: "z"},
		"belongs to cluster d":  {ClusterId: "d", Epoch: 1, NodeId: "b"},
		"is in epoch 2":         {ClusterId: "c", Epoch: 2, NodeId: "b"},
		"not part of a cluster": {NodeId: "b"},
	} {
		t.Run(says, func(t *testing.T) {
			p := newPair(t)
			attach(p.callee, p.node, self)
			for _, err := range p.callAll("b") {
				wantFault(t, err, apipb.Code_UNAVAILABLE, says)
			}
			if p.node.calls.Load() != 0 {
				t.Fatal("a call reached the node")
			}
			remote, otherEpoch := p.caller.Peer("b", p.address), self.Epoch == 2
			expect := func(err error, passes bool, refusal apipb.Code) {
				t.Helper()
				if passes {
					wantFault(t, err, apipb.Code_LIMIT_REACHED, "reached the node")
				} else {
					wantFault(t, err, refusal, says)
				}
			}
			expect(failed(remote.Adopt(p.ctx, &peerpb.AdoptRequest{})), otherEpoch || self.ClusterId == "", apipb.Code_FAILED_PRECONDITION)
			expect(failed(remote.Probe(p.ctx, &peerpb.ProbeRequest{})), otherEpoch, apipb.Code_UNAVAILABLE)
			expect(failed(remote.Announce(p.ctx, &peerpb.AnnounceRequest{})), self.NodeId == "z", apipb.Code_UNAVAILABLE)
			expect(failed(remote.Rejoin(p.ctx, &peerpb.RejoinRequest{})), otherEpoch || self.NodeId == "z", apipb.Code_UNAVAILABLE)
			addressed := self.NodeId == "b"
			expect(failed(remote.Survey(p.ctx, &peerpb.SurveyRequest{})), addressed, apipb.Code_UNAVAILABLE)
			expect(failed(remote.Admit(p.ctx, &peerpb.AdmitRequest{})), false, apipb.Code_UNAVAILABLE)

			attach(p.caller, nil, &peerpb.Route{NodeId: "a"})
			if addressed {
				expect(failed(remote.Admit(p.ctx, &peerpb.AdmitRequest{})), self.ClusterId != "", apipb.Code_UNAVAILABLE)
			}
		})
	}
}

func TestCallWithNoRouteOrNoNodeIsRefused(t *testing.T) {
	p := newPair(t)
	remote := client{transport: p.caller, group: p.caller.Group(0), address: p.address}
	_, err := call[peerpb.ProbeResponse](p.ctx, remote, controlLane, peerpb.Peer_Probe_FullMethodName, &peerpb.ProbeRequest{})
	wantFault(t, err, apipb.Code_UNAVAILABLE, "this is node b")
	p.callee.Group(0).Detach()
	for _, err := range p.callAll("b") {
		wantFault(t, err, apipb.Code_UNAVAILABLE, "still starting")
	}
}

func TestForwardCarriesPayloadsAndFaults(t *testing.T) {
	p := newPair(t)
	refusal := fault.New(apipb.Code_TOPIC_NOT_FOUND, "no topic \xff")
	p.handleForwarded(func(_ context.Context, method string, request []byte) ([]byte, error) {
		if len(request) == 0 || method != "method" {
			return nil, refusal
		}
		return request, nil
	})
	largest := bytes.Repeat([]byte{7}, payloadBytes)
	if echo, err := p.forward(p.ctx, largest); err != nil || !bytes.Equal(echo, largest) {
		t.Fatalf("got %d bytes back: %v", len(echo), err)
	}
	wantFault(t, failed(p.forward(p.ctx, append(largest, 7))), apipb.Code_REQUEST_TOO_LARGE, "at most")
	if _, err := p.forward(p.ctx, nil); fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND || err.Error() != refusal.Error() {
		t.Fatalf("the fault came back as %q", err)
	}
	p.callee.service.forwarding.Store(forwardedCalls)
	wantFault(t, failed(p.forward(p.ctx, []byte{1})), apipb.Code_OVERLOADED, "limit")
}

func TestForwardPassesOnDeadlineAndCancellation(t *testing.T) {
	p := newPair(t)
	ctx, cancel := context.WithTimeout(p.ctx, 30*time.Second)
	defer cancel()
	left := make(chan time.Duration, 1)
	p.handleForwarded(func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
		cancel()
		<-ctx.Done()
		deadline, _ := ctx.Deadline()
		left <- time.Until(deadline)
		return nil, ctx.Err()
	})
	wantFault(t, failed(p.forward(ctx, nil)), apipb.Code_OUTCOME_UNKNOWN, "")
	if remaining := <-left; remaining <= 0 || remaining > 30*time.Second {
		t.Fatalf("the handler ended %s before its deadline", remaining)
	}
}

func TestFailureSaysWhetherTheCallMayHaveArrived(t *testing.T) {
	p := newPair(t)
	var closing sync.WaitGroup
	p.handleForwarded(func(ctx context.Context, _ string, _ []byte) ([]byte, error) {
		closing.Go(func() { _ = p.callee.Close() })
		<-ctx.Done()
		return nil, ctx.Err()
	})
	wantFault(t, failed(p.forward(p.ctx, nil)), apipb.Code_OUTCOME_UNKNOWN, p.address)
	closing.Wait()

	unreachable := New(Config{Dial: func(context.Context, string) (net.Conn, error) { return nil, errors.New("no route") }})
	wantFault(t, failed(unreachable.Forward(p.ctx, "b", "b:1", "method", nil)), apipb.Code_UNAVAILABLE, "no route")
	must(t, unreachable.Close())
	wantFault(t, failed(unreachable.Forward(p.ctx, "b", "b:1", "method", nil)), apipb.Code_UNAVAILABLE, "shutting down")
}

func TestThousandsOfLongPollsLeaveRaftItsWay(t *testing.T) {
	const polls = 3000
	p := newPair(t)
	var arrived, finished sync.WaitGroup
	arrived.Add(polls)
	release := make(chan struct{})
	p.handleForwarded(func(_ context.Context, _ string, request []byte) ([]byte, error) {
		arrived.Done()
		<-release
		return request, nil
	})
	for range polls {
		finished.Go(func() {
			if _, err := p.forward(p.ctx, []byte("poll")); err != nil {
				t.Error(err)
			}
		})
	}
	arrived.Wait()
	_, err := p.caller.Peer("b", p.address).Heartbeat(p.ctx, &peerpb.HeartbeatRequest{})
	close(release)
	finished.Wait()
	wantFault(t, err, apipb.Code_LIMIT_REACHED, "reached the node")
}

func TestStageDeliversEveryByte(t *testing.T) {
	file := bytes.Repeat([]byte("0123456789"), chunkBytes/4)
	received := make(chan []byte, 1)
	p := newPair(t, func(p *pair) {
		p.node.stage = func(rest io.Reader) error {
			data, err := io.ReadAll(rest)
			if err == nil {
				received <- data
			}
			return err
		}
	})
	// This reader returns its last bytes together with EOF.
	must(t, p.stage(iotest.DataErrReader(bytes.NewReader(file))))
	if !bytes.Equal(<-received, file) {
		t.Fatal("the file arrived changed")
	}
	unreadable := errors.New("unreadable")
	if err := p.stage(io.MultiReader(bytes.NewReader(file), iotest.ErrReader(unreadable))); !errors.Is(err, unreadable) {
		t.Fatalf("got %v", err)
	}
	must(t, p.callee.Close())
	if len(received) > 0 {
		t.Fatal("a transfer that broke off looked complete")
	}
}

type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestSenderGivesUpOnAReceiverThatStopsReading(t *testing.T) {
	p := newPair(t, func(p *pair) {
		p.caller.stall = 500 * time.Millisecond
		p.node.stage = func(io.Reader) error { <-p.ctx.Done(); return nil }
	})
	wantFault(t, p.stage(endless{}), apipb.Code_UNAVAILABLE, "no progress")
}

func TestReceiverGivesUpOnASenderThatFallsSilent(t *testing.T) {
	silent, speaker := io.Pipe()
	p := newPair(t, func(p *pair) {
		p.callee.service.stall = 100 * time.Millisecond
		p.node.stage = func(rest io.Reader) error {
			_, err := io.ReadAll(rest)
			return errors.Join(err, speaker.Close())
		}
	})
	wantFault(t, p.stage(silent), apipb.Code_UNAVAILABLE, "no progress")
}

func TestUnusedConnectionsAreDropped(t *testing.T) {
	connections := newPool(nil, insecure.NewCredentials())
	defer connections.close()
	for _, address := range []string{"idle:1", "busy:1"} {
		conn, err := connections.acquire(address, controlLane)
		must(t, err)
		if address == "idle:1" {
			connections.release(conn)
		}
	}
	for _, held := range connections.connections {
		held.lastUsed = time.Now().Add(-2 * idleAfter)
	}
	must(t, failed(connections.acquire("new:1", controlLane)))
	if len(connections.connections) != 2 || connections.connections[connectionKey{"busy:1", controlLane}] == nil {
		t.Fatalf("the pool holds %v", connections.connections)
	}
}
