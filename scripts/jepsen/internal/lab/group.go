//go:build linux

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/internal/shardid"
)

// Group is a Raft group: a shard, or the catalog. A cluster that has not been split has only shard 0.
type Group uint32

// Catalog has the members, users and topics of a split cluster.
const Catalog = Group(shardid.Catalog)

func (g Group) String() string { return shardid.Name(uint32(g)) }

// Label is what metrics and commands call the group.
func (g Group) Label() string { return shardid.Label(uint32(g)) }

// ProbeTopic is on a shard, and retains the lab's own sends.
func (g Group) ProbeTopic() string { return fmt.Sprint("lab-probe-", uint32(g)) }

// ChurnTopic is on a shard, and retains almost nothing, so sends to it create garbage for compaction.
func (g Group) ChurnTopic() string { return fmt.Sprint("lab-churn-", uint32(g)) }

// Folder is where a data folder has its replica of the group.
func (g Group) Folder() string {
	if g == Catalog {
		return "catalog"
	}
	return "shard-" + g.Label()
}

// IdentityFile is the file in a data folder that has the replica's id.
func (g Group) IdentityFile() string {
	if g == 0 {
		return "identity"
	}
	return g.Folder() + ".identity"
}

// Identity is the id of the node's replica of a group, or "" if there is none to read.
func (n *Node) Identity(group Group) string {
	text, _ := os.ReadFile(filepath.Join(n.Data, group.IdentityFile()))
	_, rest, _ := strings.Cut(string(text), "\nnode ")
	id, _, _ := strings.Cut(rest, "\n")
	return id
}

// Stores reports whether the node's folder has a replica of a group.
func (n *Node) Stores(group Group) bool {
	_, err := os.Stat(filepath.Join(n.Data, group.Folder()))
	return err == nil
}
