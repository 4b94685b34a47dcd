package plan

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// Peek is what a poll would find.
type Peek struct {
	// Where is the change that should wake the poll. It is zero if the poll has no cursor yet.
	Where state.Change
	// Ready counts the messages that a lease command would look at.
	Ready uint64
	// Behind is the most that may follow those in runs.
	Behind uint64
	// Needed is true if the command does something even with nothing ready: it returns the
	// leases that its request already has, or records its filter.
	Needed bool
	// Repeat is true in the first of those cases.
	Repeat bool
	// Busy is true for a push consumer that gets nothing until it has answered.
	Busy bool
	// Shared is true if the group has classic consumers too.
	Shared bool
	// WaitMillis, if positive, is the least time until a lease runs out.
	WaitMillis int64
}

// Peek says what a lease command would find, or refuses it as apply would.
func (p *Planner) Peek(command *statepb.Command, now int64) (Peek, error) {
	return state.Inspect(p.guard, func(s *state.State) (Peek, error) {
		poll, clock, level3 := command.GetLease(), s.ClockAt(now), s.Root.FeatureLevel >= 3
		cursor, err := cursorToPeek(s, poll)
		if cursor == nil || level3 && poll.GetLite() && !cursor.Lite() {
			return Peek{}, err
		}
		if err := cmp.Or(s.CheckPollKind(cursor, poll), s.Damage.Report(cursor.CheckNext())); err != nil {
			return Peek{}, err
		}
		ready, next := cursor.Ready(poll.Filter, clock, limits.Batch)
		repeat := s.Results.Get(command.RequestId, clock) != nil
		peek := Peek{
			Where: state.Change{Topic: cursor.Topic, Group: cursor.Group}, Ready: ready, Busy: poll.Push && cursor.Busy(poll.Holder, clock),
			Needed: repeat || level3 && cursor.MustRecord(poll.Filter, clock), Repeat: repeat,
			Shared: len(s.Roster.Members(cursor.Group)) > 0,
		}
		if cursor.Lite() {
			// No client has the id "\x00", which keeps a poll without one out of the group's wait queue.
			peek.Where.Client = cmp.Or(poll.Holder, "\x00")
			if box := s.Mailbox(cursor, poll); box != nil {
				_, found, err := s.NextLiteHead(box, cursor, poll.Filter, clock)
				if err != nil {
					return Peek{}, err
				} else if found {
					peek.Ready++
				}
				next = box.FreeAt()
			}
		}
		peek.Behind = min(peek.Ready*uint64(max(s.RunLength(cursor, poll)-1, 0)), cursor.Backlog())
		if next != queue.Never {
			peek.WaitMillis = next - clock
		}
		return peek, nil
	})
}

// cursorToPeek returns a poll's cursor, or nil and no error if the poll would create it.
func cursorToPeek(s *state.State, poll *statepb.Lease) (*queue.Cursor, error) {
	group, err := s.UsableGroup(poll.Group)
	if err != nil {
		return nil, err
	}
	topic, err := s.UsableTopic(poll.Topic)
	if err != nil {
		return nil, err
	}
	if group.GetConfig().GetBroadcast() {
		client, err := s.Clients.FindPolling(group, poll)
		if err != nil {
			return nil, err
		}
		cursor, _, err := s.ClientCursor(group, client, topic)
		return cursor, cmp.Or(s.Damage.Report(state.StorageError(err)), err)
	}
	if cursor := s.Queues.Cursor(group.GetId(), topic.GetId()); cursor != nil {
		return cursor, nil
	} else if topic == nil {
		return nil, s.CheckRoomForCursors(1)
	}
	return nil, cmp.Or(s.CheckRoomForCursors(1), s.Damage.Report(s.Queues.Index(topic.Id).CheckOldest()))
}

// UnchangedSync reports whether a lite sync would change nothing, so that it need not be
// proposed, and returns the evictions that it would. An explicit subscribe or unsubscribe
// always counts as a change.
func (p *Planner) UnchangedSync(request *apipb.SyncLiteRequest, now int64) (evictions []*apipb.Eviction, unchanged bool, err error) {
	unchanged, err = state.Inspect(p.guard, func(s *state.State) (bool, error) {
		topic, group, _ := s.Catalog.Pair(request.Topic, request.Group)
		if cursor := s.Queues.Cursor(group.GetId(), topic.GetId()); cursor == nil || !cursor.Lite() {
			return false, nil
		}
		if request.Action != apipb.LiteAction_LITE_ACTION_REPLACE {
			return request.Action == apipb.LiteAction_LITE_ACTION_ADD && len(request.LiteTopics) == 0, nil
		}
		client := lite.Client{Group: group.Id, ID: request.ClientId}
		refused, unchanged := s.Subscriptions.Unchanged(client, state.LiteRules(group), request.LiteTopics, s.ClockAt(now))
		evictions = state.EncodeEvictions(refused)
		return unchanged, nil
	})
	return evictions, unchanged, err
}

// CheckLiteSync refuses to bind a group for the reasons that only a shard knows. Otherwise it counts
// the subscriptions of the request's client.
func (p *Planner) CheckLiteSync(request *apipb.SyncLiteRequest) (*forwardpb.LiteRoom, error) {
	return state.Inspect(p.guard, func(s *state.State) (*forwardpb.LiteRoom, error) {
		topic, group, err := s.Catalog.Pair(request.Topic, request.Group)
		if err == nil && group.Config.GetLiteParent() == "" && !group.Config.GetBroadcast() {
			err = s.CheckMayBind(group, topic)
		}
		if err != nil {
			return nil, err
		}
		held, added := s.Subscriptions.Count(lite.Client{Group: group.Id, ID: request.ClientId}, request.LiteTopics)
		return &forwardpb.LiteRoom{Held: uint32(held), Added: uint32(added), Quota: uint32(state.LiteRules(group).Quota)}, nil
	})
}
