package peer

import (
	"context"
	"path"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// follower answers a heartbeat with its term and clock, and notes the message that it came in.
type follower struct {
	rpc.Peer
	mu       sync.Mutex
	messages map[grpc.ServerTransportStream]bool
	// stuck holds the heartbeats and appends of term 0 until it is closed.
	stuck chan struct{}
}

func (f *follower) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	f.mu.Lock()
	f.messages[grpc.ServerTransportStreamFromContext(ctx)] = true
	f.mu.Unlock()
	if request.Term == 0 {
		<-f.stuck
	}
	return &peerpb.HeartbeatResponse{Term: request.Term, ClockMs: request.ClusterMs}, nil
}

func (f *follower) Append(ctx context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	f.mu.Lock()
	f.messages[grpc.ServerTransportStreamFromContext(ctx)] = true
	f.mu.Unlock()
	if request.Term == 0 {
		<-f.stuck
	}
	return &peerpb.AppendResponse{Term: request.Term}, nil
}

// count returns how many messages or streams of each method have come since the last count.
func (f *follower) count() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	byMethod := map[string]int{}
	for message := range f.messages {
		byMethod[path.Base(message.Method())]++
	}
	clear(f.messages)
	return byMethod
}

// withGroups has each of some groups send a first heartbeat, so that it is waited for from then on.
func withGroups(t *testing.T, groups uint32, prepare ...func(*pair)) (*pair, *follower) {
	f := &follower{messages: map[grpc.ServerTransportStream]bool{}, stuck: make(chan struct{})}
	p := newPair(t, func(p *pair) {
		p.caller.beats.expectFor, p.callee.service.answerWithin = time.Hour, time.Hour
		for shard := range groups {
			p.caller.Group(shard).Attach(nil, func() *peerpb.Route { return &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "a"} })
			p.callee.Group(shard).Attach(f, func() *peerpb.Route { return &peerpb.Route{ClusterId: "c", Epoch: 1, NodeId: "b"} })
		}
		for _, step := range prepare {
			step(p)
		}
	})
	for shard := range groups {
		must(t, failed(p.beat(shard, 1, 0)))
	}
	f.count()
	return p, f
}

func (p *pair) beat(shard uint32, term uint64, slack time.Duration) (*peerpb.HeartbeatResponse, error) {
	request := &peerpb.HeartbeatRequest{Term: term}
	restamp := func() { request.ClusterMs = time.Now().UnixNano() }
	return p.caller.Group(shard).Peer("b", p.address).Heartbeat(rpc.MayWait(p.ctx, rpc.Slack{Until: time.Now().Add(slack), Restamp: restamp}), request)
}

func TestALoneGroupsHeartbeatsNeitherWaitNorChange(t *testing.T) {
	p, f := withGroups(t, 1)
	for range 5 {
		must(t, failed(p.beat(0, 1, time.Hour)))
	}
	if got := f.count(); got["Heartbeat"] != 5 || len(got) != 1 {
		t.Fatalf("the messages were %v", got)
	}
}

func TestTheHeartbeatsOfAllGroupsAreOneMessage(t *testing.T) {
	const groups, rounds = 8, 20
	p, f := withGroups(t, groups)
	var leaders sync.WaitGroup
	for shard := range uint32(groups) {
		leaders.Go(func() {
			for round := range uint32(rounds) {
				time.Sleep(time.Duration((shard*7+round)%groups) * 100 * time.Microsecond)
				if answer, err := p.beat(shard, uint64(shard)+1, time.Hour); err != nil || answer.Term != uint64(shard)+1 {
					t.Errorf("group %d got %v, %v", shard, answer, err)
				}
			}
		})
	}
	leaders.Wait()
	if got := f.count(); got["Heartbeats"] != rounds || len(got) != 1 {
		t.Fatalf("%d rounds took the messages %v", rounds, got)
	}
}

func TestAHeartbeatLeavesWhenItsSlackEndsWithThatTime(t *testing.T) {
	const slack = 20 * time.Millisecond
	p, _ := withGroups(t, 2)
	began := time.Now()
	answer, err := p.beat(0, 1, slack)
	must(t, err)
	if stamped := time.Unix(0, answer.ClockMs).Sub(began); stamped < slack-time.Millisecond {
		t.Fatalf("it was stamped after %s", stamped)
	}
}

func TestOneGroupsRefusalFailsNoOtherHeartbeat(t *testing.T) {
	p, _ := withGroups(t, 2)
	p.callee.Group(1).Detach()
	refusal := make(chan error)
	go func() { refusal <- failed(p.beat(1, 1, time.Hour)) }()
	must(t, failed(p.beat(0, 1, time.Hour)))
	wantFault(t, <-refusal, apipb.Code_UNAVAILABLE, "")
}

func TestAStuckGroupHoldsUpNoOtherHeartbeatOrAppend(t *testing.T) {
	p, f := withGroups(t, 2, func(p *pair) { p.callee.service.answerWithin = time.Millisecond })
	appendTo := func(ctx context.Context, shard uint32, term uint64) error {
		return failed(p.caller.Group(shard).Peer("b", p.address).Append(ctx, &peerpb.AppendRequest{Term: term}))
	}
	sent, stuck := make(chan struct{}), make(chan error, 2)
	go func() { stuck <- failed(p.beat(0, 0, time.Hour)) }()
	go func() { stuck <- appendTo(rpc.OnSent(p.ctx, func() { close(sent) }), 0, 0) }()
	<-sent
	must(t, failed(p.beat(1, 1, time.Hour)))
	for range 3 {
		must(t, appendTo(p.ctx, 1, 1))
	}
	close(f.stuck)
	must(t, <-stuck)
	must(t, <-stuck)
	if got := f.count()["Append"]; got != 2 {
		t.Fatalf("two groups used %d append streams", got)
	}
}
