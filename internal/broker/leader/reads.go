package leader

import (
	"context"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// FeatureLevel returns the level that every member knows.
func (l *Leader) FeatureLevel(context.Context, *apipb.Empty) (*forwardpb.Level, error) {
	return &forwardpb.Level{Level: l.fsm.ClusterLevel()}, nil
}

// GetSettings returns the replicated settings.
func (l *Leader) GetSettings(context.Context, *apipb.Empty) (*apipb.Settings, error) {
	settings := l.fsm.Settings().CloneVT()
	window, err := l.fsm.Plan().DedupWindow(l.shard.Now())
	if window.HeldMillis < window.WindowMillis {
		settings.DedupHeldMs = &window.HeldMillis
	}
	return settings, err
}

// DescribeTopic returns a topic's config, size and readers.
func (l *Leader) DescribeTopic(_ context.Context, name *apipb.Name) (*apipb.Topic, error) {
	topic, err := l.fsm.Query().Topic(name.Name)
	if err == nil {
		topic.Readers, topic.Holder, err = l.fsm.Query().Readers(name.Name, l.shard.Now())
	}
	return topic, err
}

// ListTopics returns a page of topics.
func (l *Leader) ListTopics(_ context.Context, page *apipb.Page) (*apipb.TopicList, error) {
	topics, err := l.fsm.Query().Topics(page)
	return &apipb.TopicList{Topics: topics}, err
}

// DescribeGroup returns a group's config, progress and consumers.
func (l *Leader) DescribeGroup(ctx context.Context, name *apipb.Name) (*apipb.Group, error) {
	group, err := l.fsm.Query().Group(name.Name, l.shard.Now())
	if err == nil {
		l.members.describe(group)
		err = l.rosters.describe(ctx, group)
	}
	if err == nil {
		err = l.members.addUnheard(group)
	}
	return group, err
}

// ListGroups returns a page of groups, whose totals cover only the topics of the page's grants.
func (l *Leader) ListGroups(_ context.Context, page *apipb.Page) (*apipb.GroupList, error) {
	groups, err := l.fsm.Query().Groups(page, l.shard.Now())
	caller := access.WithGrants(page.Grants)
	for _, group := range groups {
		caller.NarrowGroup(group)
		group.Topics = nil
	}
	return &apipb.GroupList{Groups: groups}, err
}

// FindMessages returns a page of the messages with an id or a key.
func (l *Leader) FindMessages(ctx context.Context, request *apipb.FindRequest) (*apipb.FoundList, error) {
	caller, err := callerOf(l.term, request.User)
	if err != nil {
		return nil, err
	}
	visible := func(found *apipb.Found) bool {
		return caller.May(access.Consume().Topic(found.Delivery.Topic)) && (found.RedrivenTo == "" || caller.SeesGroup(found.RedrivenTo))
	}
	page, next, err := l.fsm.Query().Find(ctx, request, visible, l.shard.Now())
	list := &apipb.FoundList{NextPage: next}
	if err == nil {
		list.MemoryMs, err = l.fsm.Query().RemovalMemory()
	}
	for i, hit := range page {
		switch hit.State {
		case apipb.MessageState_MESSAGE_STATE_SCHEDULED:
			hit.Handle = l.signer(hit.Delivery.Topic, "").Timer(hit.TopicID, hit.Position, hit.Delivery.Message.Id)
		case apipb.MessageState_MESSAGE_STATE_HALF:
			hit.Handle = l.signer("", "").Transaction(hit.TopicID, hit.Position)
		}
		list.Found = append(list.Found, hit.Found)
		if oldest := i == len(page)-1 || page[i+1].Message != hit.Message; oldest && l.IsSplit() {
			list.Starts = append(list.Starts, query.FindPageAt(hit.Position))
		}
	}
	return list, err
}

// BrowseMessages returns a page of a topic's messages.
func (l *Leader) BrowseMessages(ctx context.Context, request *apipb.BrowseRequest) (*apipb.BrowsePage, error) {
	return l.fsm.Query().Browse(ctx, request)
}

// CountTimers counts a topic's pending timers by due time.
func (l *Leader) CountTimers(ctx context.Context, request *apipb.CountTimersRequest) (*apipb.TimerCounts, error) {
	return l.fsm.Query().CountTimers(ctx, request)
}

// ReadIndex returns the applied index.
func (l *Leader) ReadIndex(context.Context, *apipb.Empty) (*statepb.Result, error) {
	return &statepb.Result{Index: l.fsm.Applied()}, nil
}

// Settle has nothing to do, since Admit has committed its barrier.
func (l *Leader) Settle(context.Context, *apipb.Empty) (*apipb.Empty, error) {
	return &apipb.Empty{}, nil
}
