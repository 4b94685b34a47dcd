package checker

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// ExpiryLimit is how long past its retention a finished message may remain in its topic.
const ExpiryLimit = 15 * time.Second

// mayHaveExpired reports whether retention may have deleted a message before the audit's first poll. From that
// poll on, the audit group keeps unread messages from expiring.
func (x *index) mayHaveExpired(m *message) bool {
	if x.Retention == 0 || !x.mayBeFinished(m) {
		return false
	}
	return x.auditBegun == nil || x.auditBegun.Completed.Sub(m.sends[0].Invoked) > x.Retention-Tolerance
}

func (x *index) beginsAudit(op *history.Op, poll call.Receive) bool {
	return x.auditBegun == nil && succeeded(op) && poll.Topic == x.Topic && poll.Group == x.Audit
}

// outlivedRetention reports whether the group first received a message that was older than the retention.
func (x *index) outlivedRetention(m *message) bool {
	sent, deliveries := m.acknowledged(), x.work(m).deliveries
	return x.Retention > 0 && sent != nil && len(deliveries) > 0 && deliveries[0].op.Invoked.Sub(sent.Completed) > x.Retention
}

// retentionStalled finds a message that was still in its topic long after it was
// finished and old enough to go.
func retentionStalled(x *index, report Report) {
	if x.Retention == 0 || x.auditBegun == nil {
		return
	}
	for _, m := range x.messages {
		acked, found := x.work(m).acked(), m.consumption(x.Topic, x.Audit).deliveries
		if acked == nil || len(found) == 0 {
			continue
		}
		if x.auditBegun.Invoked.Sub(acked.Completed) > x.Retention+ExpiryLimit {
			report(fmt.Sprintf("message %s was still stored %s after it was acked, under a retention of %s",
				m.id, x.auditBegun.Invoked.Sub(acked.Completed).Round(time.Second), x.Retention), acked, found[0].op)
		}
	}
}
