package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// firstTry is how long a removal may take before the command shows the progress of its drain.
const firstTry = 3 * time.Second

func removeCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "remove NAME", Short: "Take a node out of the cluster",
		Long: `Take a node out of the cluster, whether it is up or down. Its name can then be used again.
After ` + "`ferry shard add`" + `, its replicas first move to other nodes, which goes on if this command
is interrupted. Joining the node again calls its removal off.`,
		Example:           cmdutil.Examples("ferry cluster remove n3"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.NodeNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		identity, err := cluster.Identify(ctx, &apipb.Empty{})
		if err == nil && len(identity.ShardLeaders) > 0 {
			err = drainAndRemove(ctx, env, cluster, args[0])
		} else if err == nil {
			_, err = cluster.RemoveNode(ctx, &apipb.Name{Name: args[0]})
		}
		if err == nil {
			env.Report(map[string]any{"name": args[0], "removed": true}, "removed %s; stop it, if it still runs", args[0])
		}
		return err
	})
}

func drainAndRemove(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, name string) error {
	holds := func(shard *apipb.Shard) bool {
		return !slices.Contains(shard.Goal, name) && slices.ContainsFunc(shard.Details, func(replica *apipb.ShardReplica) bool { return replica.Name == name })
	}
	brief, cancel := context.WithTimeout(ctx, firstTry)
	defer cancel()
	_, err := cluster.RemoveNode(brief, &apipb.Name{Name: name})
	for tries := 1; err != nil && (fault.Transient(err) || tries == 1 && brief.Err() != nil); tries++ {
		moved := false
		if _, err := env.WatchShards(ctx, cluster, "draining "+name, func(shard *apipb.Shard) bool {
			moved = moved || holds(shard)
			return holds(shard)
		}); err != nil {
			return err
		} else if tries > 1 && !moved { // Something else is in the way.
			break
		}
		if _, err = cluster.RemoveNode(ctx, &apipb.Name{Name: name}); fault.CodeOf(err) == apipb.Code_NOT_FOUND {
			return nil // The cluster removes a drained node by itself.
		}
	}
	return err
}
