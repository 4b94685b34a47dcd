// Package shardid numbers a cluster's Raft groups. Shards count from 0.
package shardid

import (
	"math"
	"strconv"
	"strings"
)

const (
	// Catalog is the group that has the members, users, settings, topics, groups and placement of a
	// cluster that has been split. Until then shard 0 has them.
	Catalog uint32 = math.MaxUint32
	// Limit is the most shards in a cluster.
	Limit = 64
)

// Name is what a sentence calls a group: "shard 2", or "the catalog".
func Name(id uint32) string {
	if id == Catalog {
		return "the catalog"
	}
	return "shard " + Label(id)
}

// List writes ids as in "0, 1".
func List(ids []uint32) string {
	labels := make([]string, len(ids))
	for i, id := range ids {
		labels[i] = Label(id)
	}
	return strings.Join(labels, ", ")
}

// Label is what logs, metrics and file names call a group: "2", or "catalog".
func Label(id uint32) string {
	if id == Catalog {
		return "catalog"
	}
	return strconv.FormatUint(uint64(id), 10)
}
