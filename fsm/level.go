package fsm

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// FeatureLevel is the newest set of commands that this program can apply.
const FeatureLevel uint32 = 3

// ClusterLevel is the feature level that every member knows.
func (f *FSM) ClusterLevel() uint32 { return f.cluster.Load().FeatureLevel }

// CheckLevel refuses a command that some member could not apply, and so would
// stop at. The level never falls, so the answer holds when the command is applied.
func (f *FSM) CheckLevel(command *statepb.Command) error {
	needed, cluster := LevelOf(command), f.cluster.Load()
	if needed == unlisted {
		return fault.New(apipb.Code_UNSUPPORTED, "the leader does not know this command; upgrade it")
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
	return fault.New(apipb.Code_FAILED_PRECONDITION, "this needs feature level %d, and the cluster is at %d; upgrade or remove: %s",
		needed, cluster.FeatureLevel, strings.Join(behind, ", "))
}
