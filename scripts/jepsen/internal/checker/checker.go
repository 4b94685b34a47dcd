// Package checker checks one workload's history against Ferry's guarantees. Each check is a pure function of
// the history, and reports only what no legal execution can explain: an operation takes effect at any time
// between its invocation and its completion, and an indeterminate one at any later time, or never. The package
// keeps no state, so any goroutine may call it.
package checker

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	// Tolerance is how far cluster time may be from the true time, and 2 ms for
	// readings that are rounded to the millisecond.
	Tolerance = 252 * time.Millisecond
	// maxAnomalies bounds the anomalies of one check, since one bug can cause thousands.
	maxAnomalies = 5
)

// Spec says how a workload used the broker.
type Spec struct {
	Workload string
	Topic    string
	// Shards are the topic's. None stands for shard 0.
	Shards []uint32
	// Group consumes Topic, and dead-letters a message after MaxAttempts.
	Group       string
	MaxAttempts int
	// RunLength is Group's order-batch, if it has one.
	RunLength int
	// Audit is the group that makes the final read of Topic and of Group's dead letters.
	Audit string
	// LiteTimeout is the cluster's lite-subscription-timeout, if Group is exclusive.
	LiteTimeout time.Duration
	// Filters are those of Group's consumers, if they have any.
	Filters []call.Filter
	// Retention is the topic's retention, if it is short enough to delete messages during a run.
	Retention time.Duration
	// Redrives means that Group's dead letters are sent back to it.
	Redrives bool
	// Listeners are the clients that stay in Group to the end, if it is a broadcast group.
	Listeners []string
	// Schedules send to Topic.
	Schedules []call.Schedule
	// Unauthorized are the clients that have no right to the topic.
	Unauthorized []string
	Coverage     Coverage
	// Recoveries are the runs of `cluster recover`. Leases and subscriptions are uncertain after one.
	Recoveries []history.Span
}

// Report notes an anomaly. Evidence may hold nils and repeats.
type Report func(message string, evidence ...*history.Op)

var checks = []struct {
	name string
	run  func(*index, Report)
}{
	{"lost", lost},
	{"invented", invented},
	{"damaged", damaged},
	{"stored-after-failure", storedAfterFailure},
	{"stored-twice", storedTwice},
	{"offset-reused", offsetReused},
	{"wrong-shard", wrongShard},
	{"id-conflict", idConflict},
	{"timer-early", timerEarly},
	{"timer-due", timerDue},
	{"timer-stalled", timerStalled},
	{"timer-order", timerOrder},
	{"cancel-final", cancelFinal},
	{"cancel-by-key", cancelByKey},
	{"replace-final", replaceFinal},
	{"tick-once", tickOnce},
	{"tick-early", tickEarly},
	{"tick-count", tickCount},
	{"acked-returned", ackedReturned},
	{"acked-and-dead", ackedAndDead},
	{"unfinished", unfinished},
	{"attempts", attempts},
	{"lease-overlap", leaseOverlap},
	{"crash-blamed", crashBlamed},
	{"suspect-alone", suspectAlone},
	{"run-blamed", runBlamed},
	{"filter-mismatch", filterMismatch},
	{"broadcast-old", broadcastOld},
	{"redrive-once", redriveOnce},
	{"retention-stalled", retentionStalled},
	{"poll-order", pollOrder},
	{"send-order", sendOrder},
	{"delivery-order", deliveryOrder},
	{"run-length", runLength},
	{"one-owner", oneOwner},
	{"txn-outcome", txnOutcome},
	{"access", access},
	{"undrained", undrained},
	{"too-little", tooLittle},
}

// All runs every check on the calls of the spec's workload. Ops are in the order
// of invocation.
func All(spec Spec, ops []history.Op) (anomalies []history.Anomaly) {
	indexes := spec.indexes(ops)
	for _, check := range checks {
		anomalies = append(anomalies, Collect(check.name, func(report Report) {
			for _, x := range indexes {
				check.run(x, func(message string, evidence ...*history.Op) {
					report(cmp.Or(x.listener, spec.Workload)+": "+message, evidence...)
				})
			}
		})...)
	}
	return anomalies
}

// Collect runs one check, and returns the first few anomalies that it reports.
func Collect(check string, run func(Report)) (anomalies []history.Anomaly) {
	count := 0
	run(func(message string, evidence ...*history.Op) {
		if count++; count <= maxAnomalies {
			anomalies = append(anomalies, history.Anomaly{Check: check, Message: message, Evidence: sortEvidence(evidence)})
		}
	})
	if count > maxAnomalies {
		anomalies[len(anomalies)-1].Message += fmt.Sprintf(" (and %d more like it)", count-maxAnomalies)
	}
	return anomalies
}

func sortEvidence(evidence []*history.Op) (ops []history.Op) {
	for _, op := range evidence {
		if op != nil {
			ops = append(ops, *op)
		}
	}
	slices.SortFunc(ops, func(a, b history.Op) int { return a.ID - b.ID })
	return slices.CompactFunc(ops, func(a, b history.Op) bool { return a.ID == b.ID })
}
