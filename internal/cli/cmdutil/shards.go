package cmdutil

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/units"
)

const (
	shardPoll = 150 * time.Millisecond
	// A watch says what a move waits for after mentionAfter, and stops watching after giveUpAfter.
	mentionAfter, giveUpAfter = 3 * time.Second, 2 * time.Minute
	goesOn                    = "the moves go on; repeat the command to watch them, or see `ferry shard list`"
)

// ShardNumber is the type of a shard's id.
var ShardNumber = flagtype.Number[uint32](0, shardid.Limit-1)

// ShardIDs is a NameSource of shards.
func ShardIDs(ctx context.Context, cluster *adminclient.Client, _ string) (ids []string) {
	list, _ := cluster.ListShards(ctx, &apipb.Empty{})
	for _, shard := range list.GetShards() {
		ids = append(ids, strconv.Itoa(int(shard.Id)))
	}
	return ids
}

// WatchShards shows the progress of moves until pending is true of no shard, and returns the last list.
func (env *Env) WatchShards(ctx context.Context, cluster *adminclient.Client, label string, pending func(*apipb.Shard) bool) (*apipb.ShardList, error) {
	progress := env.Progress(label, units.FormatBytes)
	defer func() { progress.Close() }()
	var total int64
	var obstacle, mentioned string
	for since := time.Now(); ; {
		list, err := cluster.ListShards(ctx, &apipb.Empty{})
		if ctx.Err() != nil {
			return nil, fmt.Errorf("%w; %s", ErrInterrupted, goesOn)
		} else if err != nil {
			return nil, fmt.Errorf("%w; %s", err, goesOn)
		}
		var left, copied int64
		now, busy := "", false
		for _, shard := range list.Shards {
			if pending(shard) {
				busy, left, copied = true, left+int64(shard.CopyBytes-shard.CopiedBytes), copied+int64(shard.CopiedBytes)
				if reason := obstacleOf(shard); now == "" && reason != "" {
					now = fmt.Sprintf("shard %d is waiting for %s", shard.Id, reason)
				}
			}
		}
		if !busy {
			return list, nil
		}
		total = max(total, left+copied)
		progress.Set(total-left, total)
		switch waited := time.Since(since); {
		case now != obstacle:
			obstacle, since = now, time.Now()
		case obstacle == "":
		case waited > giveUpAfter:
			return nil, fmt.Errorf("the goal stands, but %s", obstacle)
		case waited > mentionAfter && obstacle != mentioned:
			progress.Close()
			env.Note("%s", obstacle)
			progress, mentioned = env.Progress(label, units.FormatBytes), obstacle
		}
		select {
		case <-time.After(shardPoll):
		case <-ctx.Done():
		}
	}
}

func obstacleOf(shard *apipb.Shard) string {
	if shard.WaitingFor != "" || !shard.Settled {
		return shard.WaitingFor
	}
	for _, node := range stopcheck.NodesOf(shard) {
		if flaw := stopcheck.Flaw(node); flaw != "" {
			return fmt.Sprintf("node %q, which %s", node.Member.Name, flaw)
		}
	}
	return ""
}

// PrintShardTroubles says what each shard waits for, and which nodes are leaving.
func PrintShardTroubles(linef func(string, ...any), shards []*apipb.Shard, draining []string) {
	for _, shard := range shards {
		if shard.WaitingFor != "" {
			linef("Shard %d is waiting for %s.", shard.Id, shard.WaitingFor)
		}
		for _, node := range stopcheck.NodesOf(shard) {
			if flaw := stopcheck.Flaw(node); flaw != "" && node.Voter {
				linef("Shard %d's replica on %s %s.", shard.Id, node.Member.Name, flaw)
			}
		}
	}
	for _, node := range draining {
		linef("%s leaves the cluster once its replicas have moved.", node)
	}
}

// AddShardFlag adds a --shard that narrows what a command is about.
func (env *Env) AddShardFlag(cmd *cobra.Command, shard **uint32, usage string) {
	ShardNumber.OptionalVar(cmd.Flags(), shard, "shard", usage)
	CompleteFlag(cmd, "shard", env.CompleteNames(ShardIDs))
}
