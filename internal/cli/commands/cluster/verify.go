package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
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
		if len(result.Shards) > 0 {
			return reportByShard(env, result)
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
			return errors.New("the replicas did not all give the same hash. " + ifOneDiffers)
		}
		return nil
	})
}

const ifOneDiffers = "If one keeps differing from the rest, remove it with `ferry cluster remove`, move its folder away, and join it again on an empty one"

func reportByShard(env *cmdutil.Env, result *apipb.VerifyResponse) error {
	catalog := &apipb.ShardVerdict{Shard: shardid.Catalog, Index: result.Index, Replicas: result.Replicas, Ok: agree(result.Replicas)}
	table, reached, replicas := env.Out.Table("SHARD", "INDEX", "NAME", "HASH", "PROBLEM"), 0, 0
	var problems []string
	for _, group := range append([]*apipb.ShardVerdict{catalog}, result.Shards...) {
		for _, replica := range group.Replicas {
			table.Row(shardid.Label(group.Shard), group.Index, replica.Name, replica.Hash, replica.Error)
			if replicas++; replica.Reachable {
				reached++
			}
		}
		if group.Error != "" {
			problems = append(problems, fmt.Sprintf("%s could not be checked: %s", shardid.Name(group.Shard), strings.TrimPrefix(group.Error, shardid.Name(group.Shard)+": ")))
		} else if !group.Ok {
			problems = append(problems, fmt.Sprintf("the replicas of %s did not all give the same hash. %s", shardid.Name(group.Shard), ifOneDiffers))
		}
	}
	if env.JSON {
		env.Out.JSON(views.NewVerification(result))
	} else {
		if table.Print(); result.Ok {
			env.Out.Linef("ok: %d of %d replicas answered, and they agree in the catalog and in %s", reached, replicas, units.Count(len(result.Shards), "shard"))
		}
		for _, replica := range result.Replicas {
			printSetAside(env, replica.Name, replica.SetAside)
		}
	}
	if !result.Ok {
		return errors.New(strings.Join(problems, "\n"))
	}
	return nil
}

func agree(replicas []*apipb.ReplicaHash) bool {
	hashes := map[string]bool{}
	for _, replica := range replicas {
		if replica.Reachable {
			hashes[replica.Hash] = true
		}
	}
	return len(hashes) == 1 && !hashes[""]
}
