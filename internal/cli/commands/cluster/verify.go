package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// verifyTimeout allows for hashing, which takes longer the more is stored.
const verifyTimeout = 10 * time.Minute

func verifyCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify", Short: "Check that the replicas hold the same state",
		Long: "Compare the state hash of every reachable replica at one log index. Exit 1 if they differ.\n" +
			"Unless --timeout is given, the hashing may take up to " + units.FormatDuration(verifyTimeout) + ".",
		Example: cmdutil.Examples("ferry cluster verify"),
	}
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		// Fail within the normal timeout if there is no leader.
		if _, err := cluster.GetSettings(ctx, &apipb.Empty{}); err != nil {
			return err
		}
		if !cmd.Flag("timeout").Changed {
			env.Timeout = verifyTimeout
		}
		slowClient, err := env.Dial(env.Servers...)
		if err != nil {
			return err
		}
		defer slowClient.Close()
		result, err := slowClient.VerifyCluster(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		table, reached := env.Out.Table("NAME", "HASH", "PROBLEM"), 0
		for _, replica := range result.Replicas {
			table.Row(replica.Name, replica.Hash, replica.Error)
			if replica.Reachable {
				reached++
			}
		}
		if env.JSON {
			env.Out.JSON(views.NewVerification(result))
		} else if table.Print(); result.Ok {
			env.Out.Linef("ok: %d of %d replicas answered, and they agree at index %d", reached, len(result.Replicas), result.Index)
		}
		for _, replica := range result.Replicas {
			if !env.JSON {
				printSetAside(env, replica.Name, replica.SetAside)
			}
		}
		if !result.Ok {
			return errors.New("the replicas did not all give the same hash. If one keeps differing from the rest, " +
				"remove it with `ferry cluster remove`, move its folder away, and join it again on an empty one")
		}
		return nil
	})
}
