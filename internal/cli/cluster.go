package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stopcheck"
)

func (a *app) clusterCommand() *cobra.Command {
	return parent("cluster", "Form, inspect and configure a cluster",
		a.initCommand(), a.joinCommand(), a.statusCommand(), a.canStopCommand(), a.verifyCommand(),
		a.transferCommand(), a.removeCommand(), a.recoverCommand(), a.setCommand(), a.getCommand())
}

type statusView struct {
	Leader       string            `json:"leader"`
	ClusterID    string            `json:"cluster_id"`
	Term         uint64            `json:"term"`
	Nodes        []nodeView        `json:"nodes"`
	AccessPoints []accessPointView `json:"access_points"`
}

type nodeView struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	PeerAddress  string `json:"peer_address"`
	Role         string `json:"role"`
	AppliedIndex uint64 `json:"applied_index"`
	DiskFree     uint64 `json:"disk_free"`
	ClockSkewMs  int64  `json:"clock_skew_ms"`
	Version      string `json:"version"`
	Voter        bool   `json:"voter"`
	Trouble      string `json:"trouble"`
	SetAside     uint32 `json:"set_aside"`
}

func viewStatus(status *apipb.ClusterStatusResponse) statusView {
	view := statusView{Leader: status.Leader, ClusterID: status.ClusterId, Term: status.Term, Nodes: []nodeView{}}
	for _, node := range status.Nodes {
		member := node.GetMember()
		view.Nodes = append(view.Nodes, nodeView{
			Name: member.GetName(), Version: member.GetVersion(), PeerAddress: member.GetPeerAddress(),
			Address: units.WithHost(member.GetAddress(), units.Host(member.GetPeerAddress())),
			Role:    enumWord(node.Role, "ROLE_"), Voter: node.Voter, Trouble: troubleWord(node.Trouble),
			AppliedIndex: node.AppliedIndex, DiskFree: node.DiskFree, ClockSkewMs: node.ClockSkewMs, SetAside: node.SetAside,
		})
	}
	return view
}

func troubleWord(trouble apipb.Trouble) string {
	if trouble == apipb.Trouble_TROUBLE_NONE {
		return ""
	}
	return enumWord(trouble, "TROUBLE_")
}

func (n nodeView) cells() []any {
	if n.Role == "down" {
		return []any{n.Name, n.Address, n.Role, "", "", "", n.Version}
	}
	return []any{n.Name, n.Address, n.Role, n.AppliedIndex, units.FormatSize(n.DiskFree), fmt.Sprintf("%dms", n.ClockSkewMs), n.Version}
}

func (a *app) statusCommand() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "status", Short: "Show each node's role and progress, and the access points for clients",
		Long:    "Show the cluster as the answering node sees it. This works with no leader.",
		Example: examples("ferry cluster status", "ferry cluster status --json"),
	}, func(ctx context.Context, cluster *client.Client, _ []string) error {
		status, err := cluster.ClusterStatus(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		view := viewStatus(status)
		view.AccessPoints = viewAccessPoints(view.Nodes, a.credentials != credentials{})
		if a.json {
			a.out.JSON(view)
			return nil
		}
		switch {
		case view.ClusterID == "":
			a.out.Linef("This node is in no cluster yet. Run `ferry cluster init` on it, or `ferry cluster join` on a member.")
		case view.Leader == "":
			a.out.Linef("Cluster %s has no leader. It needs a majority of its nodes up and in touch.", view.ClusterID)
		default:
			a.out.Linef("Cluster %s is led by %s, in term %d.", view.ClusterID, view.Leader, view.Term)
		}
		table := a.out.Table("NAME", "ADDRESS", "ROLE", "APPLIED", "DISK FREE", "CLOCK SKEW", "VERSION")
		for _, node := range view.Nodes {
			table.Row(node.cells()...)
		}
		table.Print()
		for _, node := range status.Nodes {
			if node.Trouble != apipb.Trouble_TROUBLE_NONE {
				a.out.Linef("%s %s.", node.GetMember().GetName(), stopcheck.Flaw(node))
			}
			a.mentionSetAside(node.GetMember().GetName(), node.SetAside)
		}
		a.printAccessPoints(view.AccessPoints)
		return nil
	})
}

func (a *app) mentionSetAside(name string, count uint32) {
	if count > 0 {
		a.out.Linef("%s keeps %s in set-aside/, which may hold acknowledged messages that the cluster lacks.", name, counted(int(count), "folder"))
	}
}

type verifyView struct {
	OK       bool          `json:"ok"`
	Index    uint64        `json:"index"`
	Replicas []replicaView `json:"replicas"`
}

type replicaView struct {
	Name      string `json:"name"`
	Reachable bool   `json:"reachable"`
	Hash      string `json:"hash"`
	Error     string `json:"error"`
	SetAside  uint32 `json:"set_aside"`
}

// verifyTimeout allows for hashing, which takes longer the more is stored.
const verifyTimeout = 10 * time.Minute

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify", Short: "Check that the replicas hold the same state",
		Long: "Compare the state hash of every reachable replica at one log index. Exit 1 if they differ.\n" +
			"Unless --timeout is given, the hashing may take up to " + units.FormatDuration(verifyTimeout) + ".",
		Example: examples("ferry cluster verify"),
	}
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		// This fails in the usual time if there is no leader.
		if _, err := cluster.GetSettings(ctx, &apipb.Empty{}); err != nil {
			return err
		}
		if !cmd.Flag("timeout").Changed {
			a.timeout = verifyTimeout
		}
		patient, err := a.dial(a.servers...)
		if err != nil {
			return err
		}
		defer patient.Close()
		result, err := patient.VerifyCluster(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		view := verifyView{OK: result.Ok, Index: result.Index, Replicas: []replicaView{}}
		table, reached := a.out.Table("NAME", "HASH", "PROBLEM"), 0
		for _, replica := range result.Replicas {
			view.Replicas = append(view.Replicas, replicaView{replica.Name, replica.Reachable, replica.Hash, replica.Error, replica.SetAside})
			table.Row(replica.Name, replica.Hash, replica.Error)
			if replica.Reachable {
				reached++
			}
		}
		if a.json {
			a.out.JSON(view)
		} else if table.Print(); result.Ok {
			a.out.Linef("ok: %d of %d replicas answered, and they agree at index %d", reached, len(result.Replicas), result.Index)
		}
		for _, replica := range result.Replicas {
			if !a.json {
				a.mentionSetAside(replica.Name, replica.SetAside)
			}
		}
		if !result.Ok {
			return errors.New("the replicas did not all give the same hash. If one keeps differing from the rest, " +
				"remove it with `ferry cluster remove`, move its folder away, and join it again on an empty one")
		}
		return nil
	})
}

func (a *app) transferCommand() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "transfer [NAME]", Short: "Hand leadership to the named node, or to any other",
		Example:           examples("ferry cluster transfer", "ferry cluster transfer n2"),
		ValidArgsFunction: a.completeArgument(nodeNames),
	}, func(ctx context.Context, cluster *client.Client, args []string) error {
		leader, err := cluster.TransferLeader(ctx, &apipb.Name{Name: strings.Join(args, "")})
		if err == nil {
			a.report(map[string]string{"leader": leader.Name}, "%s is now the leader", leader.Name)
		}
		return err
	})
}

func (a *app) removeCommand() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "remove NAME", Short: "Take a node out of the cluster",
		Long:              "Take a node out of the cluster, whether it is up or down. Its name can then be used again.",
		Example:           examples("ferry cluster remove n3"),
		ValidArgsFunction: a.completeArgument(nodeNames),
	}, func(ctx context.Context, cluster *client.Client, args []string) error {
		_, err := cluster.RemoveNode(ctx, &apipb.Name{Name: args[0]})
		if err == nil {
			a.report(map[string]any{"name": args[0], "removed": true}, "removed %s; stop it, if it still runs", args[0])
		}
		return err
	})
}
