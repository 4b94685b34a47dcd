package leader

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// followWait is how long one try of a call waits for its shard to catch up. The caller then knows
// why it waits, and that nothing was done.
const followWait = time.Second

var errBehind = fault.New(apipb.Code_UNAVAILABLE, "its leader has yet to catch up with the catalog")

// follower proposes the changes of this node's replica of the catalog into a shard's log.
type follower struct {
	*term
	id      uint32
	members *groupMembers
	keeper  Keeper
	// current is closed once the shard has had all that this node's catalog had at some time in this term.
	current chan struct{}
}

func (f *follower) followCatalog() {
	markCurrent := sync.OnceFunc(func() { close(f.current) })
	for f.id != shardid.Catalog && f.active.Err() == nil {
		catalog := f.catalog()
		changed := catalog.ShardingChanged()
		if sharding := catalog.Sharding(); sharding == nil {
			f.await(changed)
			continue
		} else if sharding.Shard != shardid.Catalog || f.fsm.ClusterLevel() < 3 {
			// This node has yet to turn to the catalog, or a new shard to record its members.
			f.sleep(retryPause, nil)
			continue
		}
		follow, broadcasts, err := f.fsm.Plan().NextFollow(f.id, catalog.Plan())
		switch {
		case err != nil: // A replica has failed, or is closing.
			f.sleep(retryPause, nil)
		case follow == nil:
			markCurrent()
			f.await(changed)
		default:
			command := &statepb.Command{Kind: &statepb.Command_FollowCatalog{FollowCatalog: follow}, Connected: f.members.heardFrom(broadcasts)}
			if f.proposeOwn(command) != nil && follow.Revision != 0 {
				markCurrent()
			}
		}
	}
}

func (f *follower) await(signal <-chan struct{}) {
	select {
	case <-signal:
	case <-f.active.Done():
	}
}

// follows reports whether the group is a shard of a split cluster.
func (f *follower) follows() bool {
	return f.id != shardid.Catalog && (f.id != 0 || f.fsm.Sharding() != nil)
}

// awaitLatest returns once the shard has all that the catalog's leader has, or the term has ended.
func (f *follower) awaitLatest() {
	for f.follows() {
		revision, err := f.keeper.Revision(f.active)
		if err == nil && f.awaitRevision(WithRevision(f.active, revision)) == nil || !f.sleep(followWait, nil) {
			return
		}
	}
}

// awaitRevision waits until the shard has the revision that a call needs. A new leader also takes what its
// node knows first, since the shard may have missed changes that the caller has not heard of either.
func (f *follower) awaitRevision(ctx context.Context) error {
	if !f.follows() {
		return nil
	}
	var timeout <-chan time.Time
	for needed := RevisionOf(ctx); ; {
		signal := f.fsm.ShardingChanged()
		// Until its first change a new shard would take itself for a whole cluster.
		if sharding := f.fsm.Sharding(); sharding != nil && sharding.Revision >= needed {
			if needed == 0 || isClosed(f.current) {
				return nil
			}
			signal = f.current
		}
		if timeout == nil {
			timeout = time.After(followWait)
		}
		select {
		case <-signal:
		case <-timeout:
			return errBehind
		case <-ctx.Done():
			return errBehind
		case <-f.active.Done():
			return ErrNotLeader
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Follow describes a shard that Admit has brought to the call's revision.
func (f *follower) Follow(context.Context, *apipb.Empty) (*forwardpb.Followed, error) {
	bytes, schedules, err := f.fsm.Query().Load()
	room := &statepb.ShardRoom{Shard: f.id, UsedBytes: bytes, FreeBytes: f.shard.FreeBytes()}
	return &forwardpb.Followed{Revision: f.fsm.Sharding().GetRevision(), Room: room, Schedules: schedules}, err
}

// ListOrphans returns some of the topics and groups that this shard has from a history which the catalog has lost.
func (f *follower) ListOrphans(context.Context, *apipb.Empty) (*statepb.Adopt, error) {
	orphans, err := f.fsm.Plan().Orphans(f.catalog().Plan())
	return &statepb.Adopt{Entries: orphans}, err
}
