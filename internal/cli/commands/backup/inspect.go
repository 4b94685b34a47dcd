package backup

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// contentView counts what a checkpoint or a backup holds.
type contentView struct {
	Topics        int   `json:"topics"`
	Groups        int   `json:"groups"`
	Messages      int64 `json:"messages"`
	TimersPending int64 `json:"timers_pending"`
	TimersOverdue int64 `json:"timers_overdue"`
	Schedules     int64 `json:"schedules"`
	Transactions  int   `json:"transactions"`
	LiteTopics    int64 `json:"lite_topics"`
	Users         int   `json:"users"`
}

func viewContent(summary fsm.Summary) contentView {
	return contentView{
		Topics: summary.Topics, Groups: summary.Groups, Messages: int64(summary.Messages),
		TimersPending: int64(summary.TimersPending), TimersOverdue: int64(summary.TimersOverdue), Schedules: int64(summary.Schedules),
		Transactions: summary.Transactions, LiteTopics: int64(summary.LiteTopics), Users: summary.Users,
	}
}

func (v contentView) String() string {
	return strings.Join([]string{
		units.Count(v.Topics, "topic"), units.Count(v.Groups, "group"), units.Count(v.Messages, "message"), units.Count(v.TimersPending, "pending timer"),
		units.Count(v.Schedules, "schedule"), units.Count(v.Transactions, "open transaction"), units.Count(v.LiteTopics, "lite topic"), units.Count(v.Users, "user"),
	}, ", ")
}

type inspectionView struct {
	OK              bool          `json:"ok"`
	Name            string        `json:"name"`
	NodeID          string        `json:"node_id"`
	ClusterID       string        `json:"cluster_id"`
	Epoch           uint64        `json:"epoch"`
	Peers           []string      `json:"peers"`
	Restored        bool          `json:"restored"`
	RaftLog         string        `json:"raft_log"`
	LastTerm        uint64        `json:"last_term"`
	LastIndex       uint64        `json:"last_index"`
	LastEntry       string        `json:"last_entry,omitempty"`
	CheckpointIndex uint64        `json:"checkpoint_index"`
	CheckpointFiles int           `json:"checkpoint_files"`
	CheckpointBytes int64         `json:"checkpoint_bytes"`
	Content         *contentView  `json:"content,omitempty"`
	Replicas        []replicaView `json:"replicas,omitempty"`
	Damaged         []findingView `json:"damaged"`
}

// replicaView is one Raft group in the folder of a split cluster's node.
type replicaView struct {
	Shard           string   `json:"shard"`
	Epoch           uint64   `json:"epoch"`
	Peers           []string `json:"peers"`
	LastTerm        uint64   `json:"last_term"`
	LastIndex       uint64   `json:"last_index"`
	CheckpointIndex uint64   `json:"checkpoint_index"`
	CheckpointBytes int64    `json:"checkpoint_bytes"`
}

type findingView struct {
	File    string `json:"file"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

func viewInspection(found server.Inspected) inspectionView {
	view := inspectionView{
		OK: len(found.Findings) == 0, Name: found.Name, NodeID: found.NodeID, ClusterID: found.ClusterID, Epoch: found.Epoch,
		Peers: views.OrEmpty(found.Peers), Restored: found.Restored, RaftLog: found.RaftLog, LastTerm: found.LastTerm, LastIndex: found.LastIndex,
		CheckpointIndex: found.CheckpointIndex, CheckpointFiles: found.Files, CheckpointBytes: found.Bytes, Damaged: []findingView{},
	}
	if !found.LastEntry.IsZero() {
		view.LastEntry = units.FormatTime(found.LastEntry.UnixMilli())
	}
	if found.Summary != nil {
		view.Content = new(viewContent(*found.Summary))
	}
	for _, replica := range found.Replicas {
		view.Replicas = append(view.Replicas, replicaView{
			Shard: shardid.Label(replica.Shard), Epoch: replica.Epoch, Peers: views.OrEmpty(replica.Peers), LastTerm: replica.LastTerm, LastIndex: replica.LastIndex,
			CheckpointIndex: replica.CheckpointIndex, CheckpointBytes: replica.Bytes,
		})
	}
	for _, finding := range found.Findings {
		view.Damaged = append(view.Damaged, findingView(finding))
	}
	return view
}

// InspectCommand returns `ferry inspect`.
func InspectCommand(env *cmdutil.Env) *cobra.Command {
	return env.Offline(&cobra.Command{
		Use: "inspect DIR", Short: "Offline: check a stopped node's files, and say what they hold", Args: cmdutil.CheckArgs,
		Long: `Read back every file that a start of the node would rely on, and change nothing.
Each damaged file is listed with what to do about it, and the exit code is then 1.

The counts are as of the last checkpoint. After a crash the Raft log holds more.`,
		Example: cmdutil.Examples("ferry inspect /var/lib/ferry", "ferry inspect ferry-data/node1 --json"),
		RunE: env.Run(func(cmd *cobra.Command, args []string) error {
			bar := env.Progress("checking", units.FormatBytes)
			found, err := server.Inspect(cmd.Context(), args[0], bar.Set)
			if bar.Close(); err != nil {
				return err
			}
			if view := viewInspection(found); env.JSON {
				env.Out.JSON(view)
			} else {
				printInspection(env, view)
			}
			if len(found.Findings) > 0 {
				return fmt.Errorf("%s has %s", args[0], units.Count(len(found.Findings), "damaged file"))
			}
			return nil
		}),
	})
}

func printInspection(env *cmdutil.Env, view inspectionView) {
	table := env.Out.Table()
	switch {
	case view.NodeID == "":
		table.Row("node", "unknown")
	case view.Restored:
		table.Row("node", "restored from a backup, and not started yet")
	default:
		table.Row("node", fmt.Sprintf("%s (id %s)", view.Name, view.NodeID))
	}
	if view.ClusterID != "" {
		table.Row("cluster", fmt.Sprintf("%s, epoch %d", view.ClusterID, view.Epoch))
		table.Row("peers", strings.Join(view.Peers, ", "))
	} else if view.NodeID != "" {
		table.Row("cluster", "none: the node waits to be initialised or joined")
	}
	if view.LastIndex > 0 {
		table.Row("raft log", strings.TrimSuffix(fmt.Sprintf("in %s, up to term %d, index %d, %s", view.RaftLog, view.LastTerm, view.LastIndex, view.LastEntry), ", "))
	}
	if view.CheckpointIndex > 0 {
		table.Row("checkpoint", fmt.Sprintf("index %d, %s in %s", view.CheckpointIndex, units.FormatBytes(view.CheckpointBytes), units.Count(view.CheckpointFiles, "file")))
	}
	if view.Content != nil {
		table.Row("holds", view.Content)
	}
	if view.LastIndex > view.CheckpointIndex {
		table.Row("not counted", fmt.Sprintf("entries %d to %d, which are only in the Raft log", view.CheckpointIndex+1, view.LastIndex))
	}
	for _, replica := range view.Replicas {
		table.Row("replica "+replica.Shard, fmt.Sprintf("epoch %d, up to term %d, index %d; checkpoint of index %d, %s; peers: %s", replica.Epoch, replica.LastTerm,
			replica.LastIndex, replica.CheckpointIndex, units.FormatBytes(replica.CheckpointBytes), cmp.Or(strings.Join(replica.Peers, ", "), "none")))
	}
	table.Print()
	if view.OK {
		env.Out.Linef("No file is damaged.")
	}
	for _, damaged := range view.Damaged {
		env.Out.Linef("")
		env.Out.Linef("%s is damaged: %s", damaged.File, damaged.Problem)
		env.Out.Linef("  %s", damaged.Remedy)
	}
}
