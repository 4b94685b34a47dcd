package fsm

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// These reads are lock-free, so that a slow disk under apply holds none of them up. The
// caller must not change what they return.

// Applied is the index of the last entry applied.
func (f *FSM) Applied() uint64 { return f.state.Applied() }

// DirtyBytes is about how much the next checkpoint has to make durable.
func (f *FSM) DirtyBytes() int64 { return f.state.DirtyBytes() }

// DedupBytes is the memory that the dedup window took when it was last trimmed.
func (f *FSM) DedupBytes() int64 { return f.state.Dedup.Bytes() }

// Settings returns the replicated settings.
func (f *FSM) Settings() *apipb.Settings { return f.state.Cluster().Settings }

// Members returns the nodes in id order.
func (f *FSM) Members() []*apipb.Member { return f.state.Cluster().Members }

// Sharding is nil until the cluster has been split.
func (f *FSM) Sharding() *statepb.Sharding { return f.state.Cluster().Sharding }

// ShardingChanged is closed when Sharding next changes. Take it before reading that.
func (f *FSM) ShardingChanged() <-chan struct{} { return f.state.ShardingChanged() }

// HandleKey signs handles. It is empty until the first cleanup command.
func (f *FSM) HandleKey() []byte { return f.state.Cluster().HandleKey }

// History is 0, or a number that tells this history from those that forks gave up.
func (f *FSM) History() uint64 { return f.state.Cluster().Fork.GetTokenFloor() }

// ClusterLevel is the feature level that every member knows.
func (f *FSM) ClusterLevel() uint32 { return f.state.Cluster().FeatureLevel }

// CheckLevel refuses a command that some member could not apply, and so would stop at. The
// level never falls, so the answer still holds when the command is applied.
func (f *FSM) CheckLevel(command *statepb.Command) error {
	needed, cluster := LevelOf(command), f.state.Cluster()
	if needed == unlisted {
		return refusal.UnknownCommand()
	}
	if needed <= cluster.FeatureLevel {
		return nil
	}
	var behind []string
	for _, member := range cluster.Members {
		if member.FeatureLevel < needed {
			behind = append(behind, member.Name)
		}
	}
	return refusal.ClusterLevelTooLow(needed, cluster.FeatureLevel, behind)
}

// User returns a user with its secrets, or nil.
func (f *FSM) User(name string) *statepb.User { return f.state.Users.All()[name] }

// Users returns a page of users in name order, without their secrets.
func (f *FSM) Users(page *apipb.Page) []*apipb.User { return f.state.Users.Page(page) }

// UsersIndex is the log index of the last change to a user that is applied here.
func (f *FSM) UsersIndex() uint64 { return f.state.Users.Index() }
