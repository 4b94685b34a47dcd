package cluster

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/views"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/units"
)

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
			Role:    views.EnumName(node.Role, "ROLE_"), Voter: node.Voter, Trouble: troubleName(node.Trouble),
			AppliedIndex: node.AppliedIndex, DiskFree: node.DiskFree, ClockSkewMs: node.ClockSkewMs, SetAside: node.SetAside,
		})
	}
	return view
}

func troubleName(trouble apipb.Trouble) string {
	if trouble == apipb.Trouble_TROUBLE_NONE {
		return ""
	}
	return views.EnumName(trouble, "TROUBLE_")
}

func (n nodeView) Cells() []any {
	if n.Role == "down" {
		return []any{n.Name, n.Address, n.Role, "", "", "", n.Version}
	}
	return []any{n.Name, n.Address, n.Role, n.AppliedIndex, units.FormatSize(n.DiskFree), fmt.Sprintf("%dms", n.ClockSkewMs), n.Version}
}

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
		view := viewStatus(status)
		view.AccessPoints = viewAccessPoints(view.Nodes, env.UsesTLS())
		if env.JSON {
			env.Out.JSON(view)
			return nil
		}
		switch {
		case view.ClusterID == "":
			env.Out.Linef("This node is in no cluster yet. Run `ferry cluster init` on it, or `ferry cluster join` on a member.")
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
		printAccessPoints(env, view.AccessPoints)
		return nil
	})
}

func printSetAside(env *cmdutil.Env, name string, count uint32) {
	if count > 0 {
		env.Out.Linef("%s keeps %s in set-aside/, which may hold acknowledged messages that the cluster lacks.", name, units.Count(int(count), "folder"))
	}
}
