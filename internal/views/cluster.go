package views

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Cluster is the cluster as one node sees it.
type Cluster struct {
	Leader       string        `json:"leader"`
	ClusterID    string        `json:"cluster_id"`
	Term         uint64        `json:"term"`
	WaitingFor   string        `json:"waiting_for,omitempty"`
	Nodes        []Node        `json:"nodes"`
	AccessPoints []AccessPoint `json:"access_points"`
	Shards       []ShardPlace  `json:"shards,omitempty" doc:"Only once the cluster has been split. The leader, the term and the nodes' roles are then the catalog's."`
	Draining     []string      `json:"draining,omitempty" doc:"The nodes that leave once their replicas have moved."`
}

// Node is a member of the cluster.
type Node struct {
	ID           string `json:"id"`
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
	Console      string `json:"console" doc:"The URL of its console. Empty if it has none, or is down."`
	SetAside     uint32 `json:"set_aside"`
}

// NewCluster converts a status. The access points depend on whether clients use TLS.
func NewCluster(status *apipb.ClusterStatusResponse, tls bool) Cluster {
	view := Cluster{Leader: status.Leader, ClusterID: status.ClusterId, Term: status.Term, WaitingFor: status.WaitingFor, Nodes: []Node{}}
	for _, node := range status.Nodes {
		member := node.GetMember()
		view.Nodes = append(view.Nodes, Node{
			ID: member.GetId(), Name: member.GetName(), Version: member.GetVersion(), PeerAddress: member.GetPeerAddress(),
			Address: units.WithHost(member.GetAddress(), units.Host(member.GetPeerAddress())),
			Role:    EnumName(node.Role, "ROLE_"), Voter: node.Voter, Trouble: troubleName(node.Trouble),
			AppliedIndex: node.AppliedIndex, DiskFree: node.DiskFree, ClockSkewMs: node.ClockSkewMs, SetAside: node.SetAside, Console: node.Console,
		})
	}
	view.Shards, view.Draining = Each(status.Shards, NewShardPlace), status.Draining
	view.AccessPoints = newAccessPoints(view.Nodes, tls)
	return view
}

func troubleName(trouble apipb.Trouble) string {
	if trouble == apipb.Trouble_TROUBLE_NONE {
		return ""
	}
	return EnumName(trouble, "TROUBLE_")
}

// Cells returns its row in a table.
func (n Node) Cells() []any {
	if n.Role == "down" {
		return []any{n.Name, n.Address, n.Role, "", "", "", n.Version}
	}
	return []any{n.Name, n.Address, n.Role, n.AppliedIndex, units.FormatSize(n.DiskFree), fmt.Sprintf("%dms", n.ClockSkewMs), n.Version}
}

// AccessPoint is the address to give to one of RocketMQ's clients.
type AccessPoint struct {
	Client        clients.Language `json:"client"`
	AccessPoint   string           `json:"access_point"`
	OutlivesANode bool             `json:"outlives_a_node"`
}

func newAccessPoints(nodes []Node, tls bool) []AccessPoint {
	var all []string
	var up string
	for _, node := range nodes {
		if all = append(all, node.Address); up == "" && node.Role != "down" {
			up = node.Address
		}
	}
	points := []AccessPoint{}
	if up == "" {
		return points
	}
	for _, point := range clients.AccessPoints(all, up, tls) {
		points = append(points, AccessPoint{point.Language, point.Address, point.OutlivesANode})
	}
	return points
}

// Verification is the result of comparing the replicas' state.
type Verification struct {
	OK       bool                `json:"ok"`
	Index    uint64              `json:"index"`
	Replicas []Replica           `json:"replicas"`
	Shards   []ShardVerification `json:"shards,omitempty" doc:"Only once the cluster has been split. The index and replicas above are then the catalog's, and ok covers all."`
}

// ShardVerification is the result for one shard.
type ShardVerification struct {
	ID       uint32    `json:"id"`
	OK       bool      `json:"ok"`
	Index    uint64    `json:"index"`
	Replicas []Replica `json:"replicas"`
	Error    string    `json:"error" doc:"Why it could not be checked."`
}

// Replica is one replica's state hash.
type Replica struct {
	Name      string `json:"name"`
	Reachable bool   `json:"reachable"`
	Hash      string `json:"hash"`
	Error     string `json:"error"`
	SetAside  uint32 `json:"set_aside"`
}

// NewVerification converts from the admin API.
func NewVerification(result *apipb.VerifyResponse) Verification {
	return Verification{result.Ok, result.Index, Each(result.Replicas, newReplica), Each(result.Shards, func(shard *apipb.ShardVerdict) ShardVerification {
		return ShardVerification{shard.Shard, shard.Ok, shard.Index, Each(shard.Replicas, newReplica), shard.Error}
	})}
}

func newReplica(replica *apipb.ReplicaHash) Replica {
	return Replica{replica.Name, replica.Reachable, replica.Hash, replica.Error, replica.SetAside}
}
