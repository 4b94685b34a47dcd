package leader

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

type revisionKey struct{}

// WithRevision marks a call as needing a shard that has followed the catalog so far.
func WithRevision(ctx context.Context, revision uint64) context.Context {
	return context.WithValue(ctx, revisionKey{}, revision)
}

// RevisionOf undoes WithRevision. It is 0 for a call that needs nothing of the catalog.
func RevisionOf(ctx context.Context) uint64 {
	revision, _ := ctx.Value(revisionKey{}).(uint64)
	return revision
}

// Keeper is the work that takes calls between the catalog and the shards.
type Keeper interface {
	// Revision asks the catalog's leader for that of its latest change.
	Revision(context.Context) (uint64, error)
	// Keep runs until ctx ends. It calls adopted once the shards that answer have given back what a recovery lost.
	Keep(ctx context.Context, adopted func())
	// Rooms describes the shards that answer.
	Rooms(context.Context) []*statepb.ShardRoom
}

// deletionWait is how long the creation of a name waits for the shards to finish deleting it.
const deletionWait = 3 * time.Second

// registrar prepares the commands that add names to the catalog.
type registrar struct {
	*term
	keeper  Keeper
	adopted chan struct{}
}

func (r *registrar) run() {
	if r.shard.ShardID() == shardid.Catalog {
		r.keeper.Keep(r.active, sync.OnceFunc(func() { close(r.adopted) }))
	}
}

// prepare gives the shards' rooms to a command of the catalog that may make a topic. It waits a
// little for what would take the names away: a deletion that is under way, or a recovery.
func (r *registrar) prepare(ctx context.Context, command *statepb.Command) error {
	topics, group := namesMadeBy(command)
	if r.shard.ShardID() != shardid.Catalog || len(topics) == 0 && group == "" {
		return nil
	}
	if len(r.fsm.Sharding().GetLost()) > 0 {
		select {
		case <-r.adopted:
		case <-ctx.Done():
			return ErrNotLeader
		case <-r.active.Done():
			return ErrNotLeader
		}
	}
	end := time.Now().Add(min(deletionWait, time.Until(deadline.Before(ctx, deadline.PollMargin))))
	for r.fsm.Query().BeingDeleted(topics, group) && time.Now().Before(end) {
		if !r.sleep(retryPause, ctx.Done()) || ctx.Err() != nil {
			return ErrNotLeader
		}
	}
	if slices.ContainsFunc(topics, func(name string) bool { _, missing := r.fsm.Query().TopicID(name); return missing != nil }) {
		command.Rooms = r.keeper.Rooms(ctx)
	}
	return nil
}

func namesMadeBy(command *statepb.Command) (topics []string, group string) {
	switch kind := command.Kind.(type) {
	case *statepb.Command_CreateTopic:
		return []string{kind.CreateTopic.Name}, ""
	case *statepb.Command_CreateGroup:
		return kind.CreateGroup.Topics, kind.CreateGroup.Name
	case *statepb.Command_UpdateGroup:
		return kind.UpdateGroup.Topics, ""
	case *statepb.Command_UseNames:
		if kind.UseNames.Topic != "" {
			topics = []string{kind.UseNames.Topic}
		}
		return topics, kind.UseNames.Group
	}
	return nil, ""
}

// catalogCalls looks names up for the nodes that route by them.
type catalogCalls struct {
	*term
	registrar *registrar
}

// Locate says which shards serve a call, and first makes what the call may make.
func (c catalogCalls) Locate(ctx context.Context, use *forwardpb.Use) (*forwardpb.Location, error) {
	location, err := c.fsm.Query().Locate(use)
	if err == nil || !use.Creates {
		return location, err
	}
	command := &statepb.Command{Kind: &statepb.Command_UseNames{UseNames: &statepb.UseNames{Topic: use.Topic, Group: use.Group, Lite: use.Lite}}}
	// A client that keeps using a name which auto-create forbids must cost no write, and no call to the shards.
	if err = c.fsm.DryRun(command, nil); fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND || fault.CodeOf(err) == apipb.Code_GROUP_NOT_FOUND {
		return nil, err
	}
	if err = c.registrar.prepare(ctx, command); err == nil {
		err = c.fsm.DryRun(command, nil)
	}
	if err == nil {
		_, err = c.shard.Propose(ctx, command)
	}
	if err != nil {
		return nil, err
	}
	return c.fsm.Query().Locate(use)
}

// FindClaim returns the claim on a schedule's name.
func (c catalogCalls) FindClaim(_ context.Context, name *apipb.Name) (*statepb.ScheduleClaim, error) {
	return c.fsm.Query().Claim(name.Name)
}

// TopicConfig returns the config that a topic has, or would get by being used.
func (c catalogCalls) TopicConfig(_ context.Context, name *apipb.Name) (*apipb.TopicConfig, error) {
	return c.fsm.Query().TopicConfig(name.Name)
}

// GroupConfig returns the config that a group has, or would get by being used.
func (c catalogCalls) GroupConfig(_ context.Context, name *apipb.Name) (*apipb.GroupConfig, error) {
	return c.fsm.Query().GroupConfig(name.Name)
}
