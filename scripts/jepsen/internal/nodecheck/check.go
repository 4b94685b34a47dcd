// Package nodecheck has the checkers for what a run observed of the nodes: their logs, metrics and status.
// Package checker covers the clients' history. Every function is pure.
package nodecheck

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Failed returns one anomaly.
func Failed(check, format string, args ...any) []history.Anomaly {
	return []history.Anomaly{{Check: check, Message: fmt.Sprintf(format, args...)}}
}

// Exit is a node's process exiting without having been stopped.
type Exit struct {
	Node    string
	At      time.Time
	Status  string
	LogTail string
	// ExpectedBy names the fault that was expected to cause the exit, if any.
	ExpectedBy string
}

// Exits reports one node's first exit that no fault explains.
func Exits(exits []Exit) []history.Anomaly {
	exits = slices.DeleteFunc(slices.Clone(exits), func(exit Exit) bool { return exit.ExpectedBy != "" })
	if len(exits) == 0 {
		return nil
	}
	first := exits[0]
	return Failed("unexplained-exit", "%s ended at %s with %s, and no fault explains it (%d such exits): %s",
		first.Node, first.At.UTC().Format("15:04:05.000"), first.Status, len(exits), first.LogTail)
}

var panicLine = regexp.MustCompile(`^(panic: |fatal error: |unexpected fault address|SIG[A-Z]+: |WARNING: DATA RACE)|a handler panicked`)

// Panics reports the first Go panic in a node's log. No fault justifies a panic.
func Panics(node string, log []string) []history.Anomaly {
	if at := slices.IndexFunc(log, panicLine.MatchString); at >= 0 {
		return Failed("panic", "%s.log has: %.300s", node, log[at])
	}
	return nil
}

// Ineffective returns the wanted faults for which no span shows an effect.
func Ineffective(wanted []string, spans []history.Span) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(name string) bool {
		return slices.ContainsFunc(spans, func(span history.Span) bool { return span.Fault == name && span.Effect != "" })
	})
}

// Effects fails a run in which a planned fault never took effect.
func Effects(wanted []string, spans []history.Span) []history.Anomaly {
	if missing := Ineffective(wanted, spans); len(missing) > 0 {
		return Failed("faults-took-effect", "nothing shows that these took effect: %s", strings.Join(missing, ", "))
	}
	return nil
}

// Tombstones takes the count of each node or shard, and fails unless every named one has none.
func Tombstones(names []string, counts map[string]float64) (anomalies []history.Anomaly) {
	for _, name := range names {
		if count, known := counts[name]; !known {
			anomalies = append(anomalies, Failed("tombstones", "%s did not report ferry_lite_tombstones", name)...)
		} else if count != 0 {
			anomalies = append(anomalies, Failed("tombstones", "%s still holds %.0f lite tombstones after they were due to expire", name, count)...)
		}
	}
	return anomalies
}

// Corrections fails unless the correction path ran for each of its causes.
func Corrections(counters map[string]float64) []history.Anomaly {
	if missing := UncountedCauses(counters); len(missing) > 0 {
		return Failed("corrections", "ferry_corrections_total stayed at zero for: %s", strings.Join(missing, ", "))
	}
	return nil
}

// UncountedCauses lists the causes of a correction that the counters lack.
func UncountedCauses(counters map[string]float64) []string {
	return slices.DeleteFunc([]string{"conflict", "crash", "snapshot", "recovery"}, func(cause string) bool {
		return counters[fmt.Sprintf("ferry_corrections_total{cause=%q}", cause)] > 0
	})
}

// Verification is the output of `ferry cluster verify`.
type Verification struct {
	OK       bool      `json:"ok"`
	Index    uint64    `json:"index"`
	Replicas []Replica `json:"replicas"`
	// Shards is empty until the split. From then on, Index and Replicas are the catalog's.
	Shards []ShardVerification `json:"shards"`
}

// Replica is one node's row in a Verification.
type Replica struct {
	Name      string `json:"name"`
	Reachable bool   `json:"reachable"`
	Hash      string `json:"hash"`
	Error     string `json:"error"`
}

// Diverged reports whether two replicas of any group gave different hashes. A retry cannot change that.
func (v Verification) Diverged() bool {
	hashes := map[string]bool{}
	for _, replica := range v.Replicas {
		hashes[replica.Hash] = true
	}
	delete(hashes, "")
	return len(hashes) > 1 || slices.ContainsFunc(v.Shards, ShardVerification.Diverged)
}

// Replicas fails unless every named node gave a hash, and all gave the same.
func Replicas(names []string, v Verification) []history.Anomaly {
	if at := slices.IndexFunc(v.Shards, ShardVerification.Diverged); at >= 0 {
		shard := v.Shards[at]
		return Failed("replicas-agree", "the hashes of shard %d differ at index %d: %+v", shard.Shard, shard.Index, shard.Replicas)
	}
	if v.Diverged() {
		return Failed("replicas-agree", "the replicas' hashes differ at index %d: %+v", v.Index, v.Replicas)
	}
	for _, name := range names {
		if !slices.ContainsFunc(v.Replicas, func(r Replica) bool { return r.Name == name && r.Reachable && r.Hash != "" }) {
			return Failed("replicas-agree", "%s gave no hash at index %d: %+v", name, v.Index, v.Replicas)
		}
	}
	if !v.OK {
		return Failed("replicas-agree", "`ferry cluster verify` failed at index %d: %+v", v.Index, v.Replicas)
	}
	return nil
}
