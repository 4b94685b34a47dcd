package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// deliveryBytes is what a delivery takes beside its message.
	deliveryBytes = 512
	// roomPatience is how long a call that asked for no wait may wait for memory. It is time
	// enough for stalled clients to be cut off.
	roomPatience = 5 * time.Second
)

// pageBytes is the room that each method which lists takes for its reply.
var pageBytes = map[string]int{
	"find": limits.ReplyBytes, "dead-letters": limits.ReplyBytes,
	"topics": memory.MediumBytes, "groups": memory.MediumBytes, "users": memory.MediumBytes,
	"timers": memory.MediumBytes, "transactions": memory.MediumBytes, "lite-topics": memory.MediumBytes,
}

// hold gives a call its room in the node's memory, unless its transport has.
func (b *Broker) hold(ctx context.Context, name string, requestBytes int) (_ context.Context, release func(), err error) {
	call, release := memory.CallOf(ctx), func() {}
	if call == nil {
		call, err = b.memory.Begin(ctx, nil, requestBytes)
		ctx, release = call, call.End
	}
	if name == receiveName || pageBytes[name] > 0 {
		call.ExpectBulk()
	}
	if err == nil && name == receiveName {
		err = call.Linger()
	}
	if err != nil {
		release()
	}
	return ctx, release, err
}

// makeRoom goes before a method runs on the leader, and done after.
func (b *Broker) makeRoom(ctx context.Context, name string, requestBytes int) (done func(), err error) {
	switch {
	case name == "send":
		return b.memory.Proposing(ctx, requestBytes)
	case pageBytes[name] > 0:
		err = memory.CallOf(ctx).Reserve(ctx, pageBytes[name], roomDeadline(ctx, time.Time{}))
	}
	return func() {}, err
}

func roomDeadline(ctx context.Context, waitEnds time.Time) time.Time {
	return time.Now().Add(min(max(time.Until(waitEnds), roomPatience), time.Until(lastMoment(ctx, pollMargin))))
}

// lease proposes a lease command once there is room for what it is likely to get. Waiting
// afterwards would use up the leases' time, and a refusal then would cost an attempt.
func (p *poll) lease(ctx context.Context, command *statepb.Command, prospect fsm.Prospect) (*statepb.Result, error) {
	messages := uint64(command.GetLease().MaxMessages)
	if prospect.Ready > 0 && !prospect.Needed {
		messages = min(messages, prospect.Ready)
	}
	likely := min(messages*(p.fsm.MeanMessageBytes(command.GetLease().Topic)+deliveryBytes), limits.ReplyBytes)
	call := memory.CallOf(ctx)
	if err := call.Reserve(ctx, int(likely), roomDeadline(ctx, p.end)); err != nil {
		return nil, err
	}
	select {
	case <-p.farewell:
		p.end = time.Now()
		return &statepb.Result{}, nil
	default:
	}
	result, err := p.cluster.Propose(ctx, command)
	if len(result.GetLeased()) == 0 {
		_ = call.Resize(ctx, 0) // Giving back cannot fail.
	}
	return result, err
}

// roomToRead waits until the leased messages may be read.
func (t *tenure) roomToRead(ctx context.Context, leased []*statepb.Leased) error {
	if err := memory.CallOf(ctx).Resize(ctx, t.fsm.LeasedBytes(leased)+len(leased)*deliveryBytes); err != nil {
		return fault.New(apipb.Code_OUTCOME_UNKNOWN, "messages were leased, but the call ended before the node had memory to read them; they return when their leases run out")
	}
	return nil
}

// checkRoomToRemember refuses sends while those in the dedup window take a quarter of the
// memory. Forgetting some instead would store their repeats twice.
func (t *tenure) checkRoomToRemember(ctx context.Context) error {
	most := t.memory.Bytes() / 4
	if t.fsm.DedupBytes() <= most {
		return nil
	}
	// The window moves only with an entry.
	_, err := t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}})
	if err == nil {
		_, err = t.fsm.Dedup(t.cluster.Now())
	}
	if taken := t.fsm.DedupBytes(); err == nil && taken > most {
		return fault.New(apipb.Code_OVERLOADED,
			"remembering the sends of the dedup window takes %d bytes, and the limit is %d, a quarter of --memory; send again shortly, or give the nodes more memory", taken, most)
	}
	return err
}
