package broker

import (
	"context"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// leaderAt answers every call with an empty success. At level 0 it is too old to tell its level.
type leaderAt struct {
	Forwarder
	level uint32
	calls []string
}

func (l *leaderAt) Forward(_ context.Context, _, _, method string, _ []byte) ([]byte, error) {
	if method != "level" {
		l.calls = append(l.calls, method)
		return nil, nil
	} else if l.level == 0 {
		return nil, fault.New(apipb.Code_UNSUPPORTED, "the leader does not know the call")
	}
	return (&forwardpb.Level{Level: l.level}).MarshalVT()
}

// follower is a replica of shard 0 that only has a state.
type follower struct {
	Replica
	state *fsm.FSM
}

func (f follower) FSM() *fsm.FSM { return f.state }
func (follower) ShardID() uint32 { return 0 }

// routerTo returns the router of a node that forwards every call to another.
func routerTo(ctx context.Context, leader Forwarder, state *fsm.FSM) *router {
	r := &router{link: &link{ctx: ctx, forwarder: leader, memory: memory.New(memory.Config{})}}
	r.current.Store(new(Replica(follower{state: state})))
	d := newDispatcher(r.link, 0)
	d.route.Store(&route{known: true, leaderID: "leader", replaced: ctx})
	r.dispatchers.Store(&map[uint32]*dispatcher{0: d})
	return r
}

// A node that has lost its state takes calls before it has applied the entry that raised the level.
func TestANodeThatIsCatchingUpGoesByTheLeadersLevel(t *testing.T) {
	empty, err := fsm.Open(fsm.Config{Dir: t.TempDir(), SegmentBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = empty.Close() })
	for level, want := range map[uint32][]string{0: nil, 2: nil, 3: {"send", "send", "send", "reschedule", "receive"}} {
		leader, ctx := &leaderAt{level: level}, t.Context()
		r := routerTo(ctx, leader, empty)
		b := &Broker{router: r, timerCalls: timerCalls{r}, polling: ctx}
		sendOf := func(message *apipb.Message) *apipb.SendRequest {
			message.Id, message.Body = "id", append(message.Body, 'x')
			return &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{message}}
		}
		_, replace := b.Send(ctx, sendOf(&apipb.Message{Keys: []string{"k"}, DelayMs: new(int64(1)), Replace: true}))
		_, large := b.Send(ctx, sendOf(&apipb.Message{Body: make([]byte, limits.BodyBytes-1)}))
		_, _, classic := b.SendClassic(ctx, sendOf(&apipb.Message{SendId: 1}), false)
		_, move := timerCalls{b.router}.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: "t", Handle: "key:k", DelayMs: new(int64(1))})
		_, poll := b.Receive(ctx, &apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 1, InvisibleMs: 60_000, SqlFilter: new("a = 1 = TRUE")})
		for i, err := range []error{replace, large, classic, move, poll} {
			if (err == nil) != (level == 3) || fault.CodeOf(err) == apipb.Code_UNSUPPORTED {
				t.Errorf("with a leader at level %d, call %d gave %v", level, i, err)
			}
		}
		if !slices.Equal(leader.calls, want) {
			t.Errorf("a leader at level %d got the calls %v, not %v", level, leader.calls, want)
		}
	}
}
