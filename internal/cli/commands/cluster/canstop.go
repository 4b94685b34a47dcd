package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stopcheck"
)

func canStopCommand(env *cmdutil.Env) *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use: "can-stop [NAME]", Short: "Check that the cluster would go on without a node",
		Long: `Exit 0 if the other voters that are up, caught up, undamaged and below disk-watermark
make a majority, and 1 with the reason if not. With no NAME, the node at --server is meant.
In a cluster of shards that must hold in the catalog, and in each shard that the node votes in.
It reserves nothing, so stop one node at a time.`,
		Example:           cmdutil.Examples("ferry cluster can-stop n2", "ferry cluster can-stop --wait 5m && systemctl restart ferry"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.NodeNames),
	}
	flagtype.Duration.Var(cmd.Flags(), &wait, "wait", "", "wait this long for the answer to become yes")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if len(args) == 0 && len(env.Servers) > 1 {
			return cmdutil.Usagef("NAME is missing: --server lists %d nodes, so say which one is to stop", len(env.Servers))
		}
		var verdict stopcheck.Verdict
		err := retryUntilReady(ctx, wait, func() (err error) {
			if verdict, err = checkStop(ctx, cluster, args); err == nil && !verdict.Safe {
				return errNotYet
			}
			return err
		})
		switch {
		case err == nil:
			env.Report(verdict, "%s", verdict.String())
		case errors.Is(err, errNotYet):
			if env.JSON {
				env.Out.JSON(verdict)
			}
			return errors.New(verdict.String())
		}
		return err
	})
}

// errNotYet has a transient code, so that retryUntilReady retries it.
var errNotYet = fault.New(apipb.Code_UNAVAILABLE, "the node cannot be stopped yet")

func checkStop(ctx context.Context, cluster *adminclient.Client, names []string) (stopcheck.Verdict, error) {
	status, err := cluster.ClusterStatus(ctx, &apipb.Empty{})
	if err != nil {
		return stopcheck.Verdict{}, err
	}
	if len(names) > 0 {
		return stopcheck.Named(status, names[0])
	}
	identity, err := cluster.Identify(ctx, &apipb.Empty{})
	return stopcheck.Own(status, identity.GetMember()), err
}
