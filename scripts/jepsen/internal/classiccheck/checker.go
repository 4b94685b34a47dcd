// Package classiccheck checks the history of classic clients, and of the gRPC clients that share their topics
// and groups. It follows the rules of package checker, but a classic send is not idempotent: each try may store
// a copy, so these checks follow copies, which a topic offset names.
package classiccheck

import (
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Spec says how a workload used the broker.
type Spec struct {
	Workload string
	Topics   []string
	// Queues is how many each topic has on each of its shards.
	Queues int
	// Shards is how many shards each topic is on, if not one.
	Shards map[string]int
	Groups []Group
	// Audit is the group that makes the final read of the topics and the dead letters, over gRPC.
	Audit string
	// Unauthorized are the clients that have no right to the topics.
	Unauthorized []string
	Coverage     checker.Coverage
	// Recoveries are the runs of `cluster recover`. Leases are uncertain after one.
	Recoveries []history.Span
}

// QueuesOf is how many queues a topic's route has.
func (s Spec) QueuesOf(topic string) int { return s.Queues * max(1, s.Shards[topic]) }

// Group is a group of push consumers.
type Group struct {
	Name, Topic string
	Orderly     bool
	// Mixed means that it has gRPC consumers too.
	Mixed bool
}

var checks = []struct {
	name string
	run  func(*index, checker.Report)
}{
	{"lost", lost},
	{"invented", invented},
	{"damaged", damaged},
	{"stored-twice", storedTwice},
	{"timer-early", timerEarly},
	{"txn-outcome", txnOutcome},
	{"offset-reused", offsetReused},
	{"queue-gap", queueGap},
	{"send-order", sendOrder},
	{"unfinished", unfinished},
	{"acked-returned", ackedReturned},
	{"dead-unfailed", deadUnfailed},
	{"delivery-order", deliveryOrder},
	{"lock-shared", lockShared},
	{"access", access},
	{"undrained", undrained},
	{"too-little", tooLittle},
}

// All runs every check on the calls of the spec's workload. Ops are in the order of invocation.
func All(spec Spec, ops []history.Op) (anomalies []history.Anomaly) {
	x := newIndex(spec, ops)
	for _, check := range checks {
		anomalies = append(anomalies, checker.Collect(check.name, func(report checker.Report) {
			check.run(x, func(message string, evidence ...*history.Op) { report(spec.Workload+": "+message, evidence...) })
		})...)
	}
	return anomalies
}
