package leader

import (
	"context"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// rosterBytes bounds the classic consumers in a group's description.
const rosterBytes = 1 << 20

var (
	classicKinds = map[statepb.ConsumerKind]apipb.ClassicKind{
		statepb.ConsumerKind_CONSUMER_KIND_PUSH:      apipb.ClassicKind_CLASSIC_KIND_PUSH,
		statepb.ConsumerKind_CONSUMER_KIND_PULL:      apipb.ClassicKind_CLASSIC_KIND_PULL,
		statepb.ConsumerKind_CONSUMER_KIND_BROADCAST: apipb.ClassicKind_CLASSIC_KIND_BROADCAST,
	}
	startNames = map[statepb.StartFrom]string{
		statepb.StartFrom_START_FROM_LAST:  "CONSUME_FROM_LAST_OFFSET",
		statepb.StartFrom_START_FROM_FIRST: "CONSUME_FROM_FIRST_OFFSET",
		statepb.StartFrom_START_FROM_TIME:  "CONSUME_FROM_TIMESTAMP",
	}
)

// describe adds a group's classic consumers to a description that already has its others.
func (k *rosterKeeper) describe(ctx context.Context, described *apipb.Group) error {
	group, err := k.fsm.Plan().Roster(described.Name, k.shard.Now())
	if len(group.Members) == 0 {
		return err
	}
	locks, err := k.fsm.Plan().LocksByClient(group.Group)
	if len(described.ClientIds) > 0 {
		group.Idle = nil
	}
	described.Classic = &apipb.ClassicRoster{Count: uint32(len(group.Members)), Conflicts: k.conflicts.of(group)}
	connected, bytes := k.connectedTo(ctx, group.Group), 0
	for _, member := range group.Members {
		described.ClientIds = append(described.ClientIds, member.ClientId)
		if bytes < rosterBytes {
			row := describeMember(member, connected[MemberKey(group.Group, member.ClientId, member.User)])
			row.Locks = locks[member.ClientId]
			described.Classic.Consumers, bytes = append(described.Classic.Consumers, row), bytes+row.SizeVT()
		}
	}
	slices.Sort(described.ClientIds)
	described.ClientIds = slices.Compact(described.ClientIds)
	return err
}

// connectedTo returns a connection of each of a group's members, by MemberKey.
func (k *rosterKeeper) connectedTo(ctx context.Context, group string) map[uint64]*apipb.ClassicConsumer {
	var mu sync.Mutex
	connected := make(map[uint64]*apipb.ClassicConsumer)
	k.onEveryNode(func(node *apipb.Member) {
		answer := k.nodes.Consumers(ctx, node, &apipb.Name{Name: group})
		mu.Lock()
		defer mu.Unlock()
		for _, consumer := range answer.GetConsumers() {
			// The choice must not depend on which node answered first.
			if key := MemberKey(group, consumer.ClientId, consumer.User); connected[key] == nil || consumer.Address < connected[key].Address {
				connected[key] = consumer
			}
		}
	})
	return connected
}

func describeMember(member *statepb.Consumer, connection *apipb.ClassicConsumer) *apipb.ClassicConsumer {
	row := &apipb.ClassicConsumer{
		ClientId: member.ClientId, User: member.User, Kind: classicKinds[member.Kind], Start: startNames[member.Start],
		Address: connection.GetAddress(), Language: connection.GetLanguage(), Version: connection.GetVersion(),
	}
	if member.Kind == statepb.ConsumerKind_CONSUMER_KIND_PULL { // This is what they say, whatever they do.
		row.Start = startNames[statepb.StartFrom_START_FROM_LAST]
	}
	for _, subscription := range member.Subscriptions {
		tags, sql := filter.Describe(subscription.Filter)
		row.Subscriptions = append(row.Subscriptions, &apipb.ClassicSubscription{Topic: subscription.Topic, Tags: tags, Sql: sql})
	}
	return row
}
