package leader

import (
	"cmp"
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// pollTick aligns the ends of long polls, which wakes an idle node far less often.
const pollTick = deadline.PollMargin / 4

// Receive leases messages, and waits for some if there are none.
func (l *Leader) Receive(ctx context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	return l.receiver.receive(ctx, request)
}

// Tie proposes a lease for no message, unless the group has the topic and filter already.
func (l *Leader) Tie(ctx context.Context, request *apipb.ReceiveRequest) (*apipb.Empty, error) {
	selection, err := filter.Of(request)
	if err != nil || l.fsm.ClusterLevel() < 3 {
		return &apipb.Empty{}, err
	}
	command := &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: request.Topic, Group: request.Group, Filter: selection, Holder: request.ClientId, Lite: new(false), User: request.User,
	}}}
	peek, err := l.fsm.Plan().Peek(command, l.shard.Now())
	if err == nil && (peek.Needed || peek.Where == fsm.Change{}) {
		_, err = l.shard.Propose(ctx, command)
	}
	return &apipb.Empty{}, err
}

// receiver serves Receive: it notes the consumer's session, runs a poll, and reads what
// the poll leased.
type receiver struct {
	*term
	sessions *sessions
	queues   *waitQueues
	members  *groupMembers
}

func (r *receiver) receive(ctx context.Context, request *apipb.ReceiveRequest) (response *apipb.ReceiveResponse, _ error) {
	needsOwnID, err := r.withPoll(ctx, request, func(p *poll, command *statepb.Command) error {
		result, err := p.run(ctx, command)
		if r.fsm.Sharding() != nil {
			r.queues.promises.keep(command.RequestId)
		}
		if fault.CodeOf(err) == apipb.Code_DAMAGED && r.awaitStepDown(ctx) {
			return ErrNotLeader
		}
		if err == nil && len(result.GetLeased()) > 0 {
			response, err = r.readLeased(ctx, request, command.GetLease().Filter, result)
		}
		return err
	})
	if response == nil {
		response = &apipb.ReceiveResponse{NeedsOwnId: needsOwnID}
	}
	return response, err
}

// withPoll counts the consumer as calling while it runs a request's poll.
func (r *receiver) withPoll(ctx context.Context, request *apipb.ReceiveRequest, run func(*poll, *statepb.Command) error) (needsOwnID bool, _ error) {
	selection, err := filter.Of(request)
	if err != nil {
		return false, err
	}
	if selection != nil && r.fsm.ClusterLevel() < 3 {
		selection.Tags = ""
	}
	// Membership is checked first, so that another user's call does not keep the session alive.
	membership, err := r.fsm.Plan().Membership(request.Group, request.ClientId, request.User)
	if err != nil || membership.Broadcast && request.SharedId {
		return err == nil, err
	}
	if request.Lite != nil && !*request.Lite && !request.Push && request.ClientId != "" && !membership.Broadcast { // It may be a pop.
		if err := r.awaitJoins(ctx, request.Topic, request.Group, pollSurvey); err != nil {
			return false, err
		}
	}
	wait := time.Duration(request.WaitMs) * time.Millisecond
	end := time.Now().Add(wait)
	if wait >= 20*pollTick {
		end = end.Truncate(pollTick).Add(pollTick)
	}
	unregistered, done := r.sessions.beginCall(request.Group, request.ClientId)
	defer done()
	selection = r.addSizeLimit(request, selection)
	lite, now := request.Lite, r.shard.Now()
	r.sessions.withProfile(request.Group, request.ClientId, func(p *profile) {
		p.sharedID, p.maxMessageBytes = request.SharedId, request.MaxMessageBytes
		p.notePoll(request.Topic, filter.Key(selection), now)
		if lite == nil && p.lite { // The node that took the call may not know the consumer's kind.
			lite = new(true)
		}
	})
	if lite == nil || !*lite { // A broadcast group refuses a lite consumer, which must not become a member.
		if err := r.members.join(ctx, &statepb.Join{Group: request.Group, ClientId: request.ClientId, User: request.User}, membership); err != nil {
			return false, err
		}
	}

	poll := &poll{term: r.term, sessions: r.sessions, queues: r.queues, end: end, unregistered: unregistered}
	lease := &statepb.Lease{
		Topic: request.Topic, Group: request.Group, MaxMessages: min(request.MaxMessages, limits.Batch),
		InvisibleMs: request.InvisibleMs, Filter: selection, Holder: request.ClientId, Push: request.Push, Lite: lite,
		User: request.User, SharedId: request.SharedId,
	}
	if r.fsm.ClusterLevel() >= 3 {
		lease.RunLength, lease.FifoPush = request.RunLength, request.FifoPush
	}
	err = run(poll, &statepb.Command{RequestId: leaseID(ctx, request), Kind: &statepb.Command_Lease{Lease: lease}})
	if err != nil && request.SharedId { // The group may have become a broadcast group during the wait.
		if membership, _ := r.fsm.Plan().Membership(request.Group, "", ""); membership.Broadcast {
			return true, nil
		}
	}
	return false, err
}

// leaseID is the request id of a receive's lease command. A client that repeats an
// attempt id gets the same one, and so the same messages.
func leaseID(ctx context.Context, request *apipb.ReceiveRequest) []byte {
	if request.AttemptId == "" {
		return requestID(ctx)
	}
	id := AttemptID(request)
	return id[:]
}

// AttemptID is the request id that follows from a receive's attempt id.
func AttemptID(request *apipb.ReceiveRequest) RequestID {
	sum := sha256.Sum256([]byte(strings.Join([]string{request.Topic, request.Group, request.ClientId, request.AttemptId}, "\x00")))
	return RequestID(sum[:])
}

// readLeased reads the leased messages from the commit log, once there is memory for them.
func (r *receiver) readLeased(ctx context.Context, request *apipb.ReceiveRequest, selection *statepb.Filter, result *statepb.Result) (_ *apipb.ReceiveResponse, err error) {
	batch := r.fsm.Query().Batch(result.TopicId, result.Leased)
	if memory.CallOf(ctx).Resize(ctx, batch.Bytes()) != nil {
		return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "messages were leased, but the call ended before the node had memory to read them; they return when their leases run out")
	}
	response, signer := &apipb.ReceiveResponse{Deliveries: make([]*apipb.Delivery, 0, len(result.Leased))}, r.signer(request.Topic, request.Group)
	// A run ends at a message that is left out. The rest is returned when that one fails.
	cut := make(map[uint32]bool)
	for i, leased := range result.Leased {
		if leased.Run != 0 && cut[leased.Run] {
			continue
		}
		delivery, readErr := batch.Read(i)
		if fault.CodeOf(readErr) == apipb.Code_DAMAGED && err == nil && r.awaitStepDown(ctx) {
			// The next leader finds the leases by the request id, and reads its own copies.
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "%v", readErr)
		}
		if delivery == nil {
			// A damaged message's lease expires like any other. So the message is not
			// lost, and the intact ones beside it are not held up.
			err, cut[leased.Run] = cmp.Or(err, readErr), readErr != nil
			continue
		}
		claim := &statepb.Claim{TopicId: result.TopicId, GroupId: result.GroupId, Offset: leased.Offset, Token: leased.Token}
		if bytes := uint32(batch.Length(i)); request.MaxMessageBytes > 0 && bytes > request.MaxMessageBytes {
			if cut[leased.Run] = true; r.withhold(ctx, request, selection, claim) {
				response.TooLarge = append(response.TooLarge, &apipb.TooLarge{MessageId: delivery.Message.Id, Bytes: bytes, Attempt: leased.Attempt})
			}
			continue
		}
		delivery.Topic, delivery.Handle = request.Topic, signer.Receipt(claim)
		response.Deliveries = append(response.Deliveries, delivery)
	}
	if len(response.Deliveries) == 0 && err != nil {
		return nil, err
	}
	return response, nil
}

// awaitStepDown waits briefly for a leader that has found damage to step down, and
// reports whether it did.
func (r *receiver) awaitStepDown(ctx context.Context) bool {
	if len(r.fsm.Members()) < 2 {
		return false
	}
	select {
	case <-r.active.Done():
		return true
	case <-time.After(min(deadline.PollMargin, time.Until(deadline.Before(ctx, deadline.PollMargin)))):
		return false
	}
}
