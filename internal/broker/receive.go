package broker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// pollMargin ends a wait before the caller's deadline, which some clients
	// set to the poll time itself.
	pollMargin = time.Second
	// Long polls end together, on a tick, which wakes an idle node far less often.
	pollTick = pollMargin / 4

	receiveName = "receive"
)

var (
	receiveMethod = define(receiveName, (*tenure).receive)
	tieMethod     = define("tie", (*tenure).tie)
)

// Receive leases messages. It returns as soon as there is one, and with none
// when the wait ends.
func (b *Broker) Receive(ctx context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	request = request.CloneVT()
	if request.Push {
		request.InvisibleMs = pushLease.Milliseconds()
	}
	err := checkReceive(request)
	if err == nil && b.fsm.ClusterLevel() < 3 {
		// An older leader would propose it unread, and only the newer replicas would serve the poll.
		err = filter.CheckLevel2(request.GetSqlFilter())
	}
	if err != nil {
		return nil, err
	}
	end := time.Now().Add(min(time.Duration(request.WaitMs)*time.Millisecond, time.Until(lastMoment(ctx, pollMargin))))
	return b.pollUntilStop(ctx, request, func(*route) {
		request.WaitMs = max(0, (time.Until(end) + time.Millisecond - 1).Milliseconds())
	})
}

func checkReceive(request *apipb.ReceiveRequest) error {
	_, err := filter.Of(request)
	if request.MaxMessages == 0 {
		err = fault.New(apipb.Code_BAD_REQUEST, "the receive asks for 0 messages; ask for 1 to %d", limits.Batch)
	}
	return cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId), err,
		limits.CheckMillis(apipb.Code_ILLEGAL_INVISIBLE_TIME, "the invisible time", request.InvisibleMs, limits.ShortestInvisible, limits.LongestInvisible),
		limits.CheckMillis(apipb.Code_ILLEGAL_POLLING_TIME, "the wait", request.WaitMs, 0, limits.LongestPoll))
}

func (t *tenure) receive(ctx context.Context, id []byte, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	selection, err := t.selectionOf(request)
	if err != nil {
		return nil, err
	}
	// This comes first, so that another user's call is no sign of life.
	known, err := t.fsm.Membership(request.Group, request.ClientId, request.User)
	if err != nil || known.Broadcast && request.SharedId {
		return &apipb.ReceiveResponse{NeedsOwnId: err == nil}, err
	}
	wait := time.Duration(request.WaitMs) * time.Millisecond
	end := time.Now().Add(wait)
	if wait >= 20*pollTick {
		end = end.Truncate(pollTick).Add(pollTick)
	}
	farewell, done := t.clients.attend(request.Group, request.ClientId)
	defer done()
	if request.AttemptId != "" {
		sum := sha256.Sum256([]byte(strings.Join([]string{request.Topic, request.Group, request.ClientId, request.AttemptId}, "\x00")))
		id = sum[:requestIDBytes]
	}
	kind, selection, now := request.Lite, t.sized(request, selection), t.cluster.Now()
	t.clients.note(request.Group, request.ClientId, func(h *habits) {
		h.sharedID = request.SharedId
		h.maxMessageBytes = request.MaxMessageBytes
		// The node that took the call may not know what the client is.
		if h.notePoll(request.Topic, filter.Key(selection)); kind == nil && h.lite {
			kind = new(true)
		}
		h.notePollTime(request.Topic, now)
	})
	if kind == nil || !*kind { // The poll of a lite consumer is refused, and must leave nothing.
		if err := t.join(ctx, &statepb.Join{Group: request.Group, ClientId: request.ClientId, User: request.User}, known); err != nil {
			return nil, err
		}
	}

	result, err := (&poll{tenure: t, end: end, farewell: farewell}).run(ctx, &statepb.Command{RequestId: id, Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: request.Topic, Group: request.Group, MaxMessages: min(request.MaxMessages, limits.Batch),
		InvisibleMs: request.InvisibleMs, Filter: selection, Holder: request.ClientId, Push: request.Push, Lite: kind,
		User: request.User, SharedId: request.SharedId,
	}}})
	if err != nil && request.SharedId { // The group may have changed while it waited.
		if known, _ := t.fsm.Membership(request.Group, "", ""); known.Broadcast {
			return &apipb.ReceiveResponse{NeedsOwnId: true}, nil
		}
	}
	if fault.CodeOf(err) == apipb.Code_DAMAGED && t.givesWay(ctx) {
		return nil, errNotLeader
	}
	if err != nil || len(result.GetLeased()) == 0 {
		return &apipb.ReceiveResponse{}, err
	}
	if err := t.roomToRead(ctx, result.Leased); err != nil {
		return nil, err
	}
	response, signer := &apipb.ReceiveResponse{}, handle.NewSigner(t.fsm.HandleKey(), request.Topic, request.Group)
	for _, leased := range result.Leased {
		delivery, readErr := t.fsm.Read(result.TopicId, leased)
		if fault.CodeOf(readErr) == apipb.Code_DAMAGED && err == nil && t.givesWay(ctx) {
			// The next leader finds the leases by the call's id, and reads its own copies.
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "%v", readErr)
		}
		if delivery == nil {
			// If it is damaged, its lease runs out like any other. So it is not
			// lost, and the sound messages beside it are not held up.
			err = cmp.Or(err, readErr)
			continue
		}
		claim := &statepb.Claim{TopicId: result.TopicId, GroupId: result.GroupId, Offset: leased.Offset, Token: leased.Token}
		if bytes := t.excessive(request, leased); bytes > 0 {
			if t.withhold(ctx, request, selection, claim) {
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

func (t *tenure) selectionOf(request *apipb.ReceiveRequest) (*statepb.Filter, error) {
	selection, err := filter.Of(request)
	if selection != nil && t.fsm.ClusterLevel() < 3 {
		selection.Tags = ""
	}
	return selection, err
}

// Tie has a group hold a topic's messages, and remember a filter, from before the
// first poll of a consumer that has said what it subscribes to.
func (b *Broker) Tie(ctx context.Context, request *apipb.ReceiveRequest) error {
	_, err := filter.Of(request)
	if err = cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId), err); err == nil {
		_, err = tieMethod.call(ctx, b, request)
	}
	return err
}

// tie polls for no message.
func (t *tenure) tie(ctx context.Context, _ []byte, request *apipb.ReceiveRequest) (*apipb.Empty, error) {
	selection, err := filter.Of(request)
	if err != nil || t.fsm.ClusterLevel() < 3 {
		return &apipb.Empty{}, err
	}
	command := &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{
		Topic: request.Topic, Group: request.Group, Filter: selection, Holder: request.ClientId, Lite: new(false), User: request.User,
	}}}
	prospect, err := t.fsm.Prospect(command, t.cluster.Now())
	if err == nil && (prospect.Needed || prospect.Where == fsm.Change{}) {
		_, err = t.cluster.Propose(ctx, command)
	}
	return &apipb.Empty{}, err
}

// givesWay waits briefly for a leader that has met damage to hand over.
func (t *tenure) givesWay(ctx context.Context) bool {
	if len(t.fsm.Members()) < 2 {
		return false
	}
	select {
	case <-t.active.Done():
		return true
	case <-time.After(min(pollMargin, time.Until(lastMoment(ctx, pollMargin)))):
		return false
	}
}
