package cluster

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func statusCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "status", Short: "Show each node's role and progress, and the access points for clients",
		Long:    "Show the cluster as the answering node sees it. This works with no leader.",
		Example: cmdutil.Examples("ferry cluster status", "ferry cluster status --json"),
	}, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		status, err := cluster.ClusterStatus(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		view := views.NewCluster(status, env.UsesTLS())
		if env.JSON {
			env.Out.JSON(view)
			return nil
		}
		switch {
		case view.ClusterID == "" && view.WaitingFor != "":
			env.Out.Linef("This node is in no cluster yet. It is waiting for %s.", view.WaitingFor)
		case view.WaitingFor != "":
			env.Out.Linef("This node is joining cluster %s. It is waiting for %s.", view.ClusterID, view.WaitingFor)
		case view.ClusterID == "":
			env.Out.Linef("This node is in no cluster yet. Run `ferry cluster init` on it, or `ferry cluster join` on a member.")
		case view.Leader == "" && len(view.Shards) > 0:
			env.Out.Linef("Cluster %s has no leader for its catalog, which needs a majority of its voters up and in touch. Shards that have a leader go on.", view.ClusterID)
		case view.Leader == "":
			env.Out.Linef("Cluster %s has no leader. It needs a majority of its nodes up and in touch.", view.ClusterID)
		default:
			env.Out.Linef("Cluster %s is led by %s, in term %d.", view.ClusterID, view.Leader, view.Term)
		}
		table := env.Out.Table("NAME", "ADDRESS", "ROLE", "APPLIED", "DISK FREE", "CLOCK SKEW", "VERSION")
		for _, node := range view.Nodes {
			table.Row(node.Cells()...)
		}
		table.Print()
		for _, node := range status.Nodes {
			if node.Trouble != apipb.Trouble_TROUBLE_NONE {
				env.Out.Linef("%s %s.", node.GetMember().GetName(), stopcheck.Flaw(node))
			}
			printSetAside(env, node.GetMember().GetName(), node.SetAside)
		}
		printShards(env, status)
		printAccessPoints(env, view.AccessPoints)
		return nil
	})
}

func printShards(env *cmdutil.Env, status *apipb.ClusterStatusResponse) {
	if len(status.Shards) == 0 {
		return
	}
	env.Out.Linef("")
	env.Out.Linef("Those roles are in the catalog. Messages are in %s:", units.Count(len(status.Shards), "shard"))
	table := env.Out.Table("SHARD", "LEADER", "REPLICAS", "STATE")
	for _, shard := range status.Shards {
		table.Row(views.NewShardPlace(shard).Cells()...)
	}
	table.Print()
	cmdutil.PrintShardTroubles(env.Out.Linef, status.Shards, status.Draining)
	env.Out.Linef("")
}

func printSetAside(env *cmdutil.Env, name string, count uint32) {
	if count > 0 {
		env.Out.Linef("%s keeps %s in set-aside/, which may hold acknowledged messages that the cluster lacks.", name, units.Count(int(count), "folder"))
	}
}
