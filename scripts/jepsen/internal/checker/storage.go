package checker

import (
	"fmt"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// lost finds messages that must be in the topic or among the dead letters, and that the final read did not
// find. If the final read did not finish, it finds the messages that nobody ever received.
func lost(x *index, report Report) {
	audited, letters := x.finished(x.Topic, x.Audit), call.DeadLetters(x.Group)
	for _, m := range x.messages {
		why, proof := x.mustExist(m)
		switch {
		case proof == nil, x.mayHaveExpired(m):
		case audited && len(m.consumption(x.Topic, x.Audit).deliveries) == 0:
			report(fmt.Sprintf("message %s %s, and the audit did not find it", m.id, why), proof, findRefused(m.cancels, call.NotPending))
		case !audited && len(m.deliveries) == 0:
			report(fmt.Sprintf("message %s %s, and was never delivered; the audit did not finish", m.id, why), proof)
		}
		if d := x.deadLetter(m); d != nil && x.finished(letters, x.Audit) && len(m.consumption(letters, x.Audit).deliveries) == 0 {
			report(fmt.Sprintf("message %s was a dead letter, and the audit did not find it among them", m.id), d.op)
		}
		if forgot := findRefused(m.ends, call.NoTransaction); forgot != nil {
			report(fmt.Sprintf("the broker forgot the transaction of message %s", m.id), m.acknowledged(), forgot)
		}
	}
}

// mustExist returns why a message must be in the topic, and the operation that proves it, or nil.
func (x *index) mustExist(m *message) (why string, proof *history.Op) {
	switch sent := m.acknowledged(); {
	case len(m.sends) == 0 && !x.isTick(m):
		return "", nil
	case len(m.deliveries) > 0:
		return "was delivered", m.deliveries[0].op
	case m.sent.Half:
		return "was committed", m.decided(true)
	case m.mayBeCancelled(), x.mayBeCancelledByKey(m), x.replaced[m]:
		return "", nil
	case sent != nil:
		return "was acknowledged", sent
	case m.sent.Due.IsZero():
		// A batch is atomic.
		for _, other := range m.sends[0].Request.(call.Send).Messages {
			if mate := x.byID[other.ID]; len(mate.deliveries) > 0 {
				return "was in one batch with " + mate.id + ", which was stored", m.sends[0]
			}
		}
	}
	return "", nil
}

// observed is a message as the broker returned it.
type observed struct {
	call.Message
	op *history.Op
}

func (m *message) observations() (seen []observed) {
	for _, d := range m.deliveries {
		seen = append(seen, observed{d.Message, d.op})
	}
	for _, op := range m.checkBacks {
		seen = append(seen, observed{op.Request.(call.CheckBack).Message, op})
	}
	return seen
}

func invented(x *index, report Report) {
	for _, m := range x.messages {
		if seen := m.observations(); len(seen) > 0 && len(m.sends) == 0 && !x.isTick(m) {
			report(fmt.Sprintf("message %q was never sent", m.id), seen[0].op)
		}
	}
}

func damaged(x *index, report Report) {
	for _, m := range x.messages {
		for _, seen := range m.observations() {
			// A dead letter need not keep its message group or lite topic.
			from, _ := seen.op.Request.(call.Receive)
			moved := from.Topic == x.Topic && (seen.Group != m.sent.Group || seen.Lite != m.sent.Lite)
			if len(m.sends) > 0 && (seen.Sum != m.sent.Sum || moved) {
				report(fmt.Sprintf("message %s came back different from how it was sent", m.id), m.sends[0], seen.op)
				break
			}
		}
	}
}

func storedAfterFailure(x *index, report Report) {
	for _, m := range x.messages {
		first := find(m.sends, possible)
		for _, seen := range m.observations() {
			if len(m.sends) > 0 && (first == nil || seen.op.Completed.Before(first.Invoked)) {
				report(fmt.Sprintf("message %s was stored by a send that was told it had failed", m.id), m.sends[0], seen.op)
				break
			}
		}
	}
}

// slot is one offset in a shard's part of a topic, a lite topic or the dead letters.
type slot struct {
	topic, lite string
	shard       uint32
	offset      int64
}

func (s slot) String() string {
	text := fmt.Sprintf("offset %d of %s", s.offset, s.topic)
	if s.lite != "" {
		text += "/" + s.lite
	}
	if s.shard != 0 {
		text += fmt.Sprintf(" on shard %d", s.shard)
	}
	return text
}

type claim struct {
	slot
	op       *history.Op
	redriven bool
}

// claims lists every offset that the broker reported for a message.
func (x *index) claims(m *message) (claims []claim) {
	shard, placed := x.shardOf(m)
	for _, r := range m.receipts {
		if r.Offset != call.NoOffset && placed {
			claims = append(claims, claim{slot{x.Topic, m.sent.Lite, shard, r.Offset}, r.op, false})
		}
	}
	for _, d := range m.deliveries {
		claims = append(claims, claim{slot{d.from.Topic, d.Lite, d.Shard, d.Offset}, d.op, d.redriven})
	}
	return claims
}

// storedTwice finds a message with two receipts, two transactions or two offsets.
func storedTwice(x *index, report Report) {
	for _, m := range x.messages {
		if what, first, second := x.findDuplicate(m); first != nil {
			report(fmt.Sprintf("message %s %s", m.id, what), first, second)
		}
	}
}

func (x *index) findDuplicate(m *message) (what string, first, second *history.Op) {
	for _, r := range m.receipts {
		if r.Receipt != m.receipts[0].Receipt {
			return "was sent again, and did not get its first receipt", m.receipts[0].op, r.op
		}
	}
	transaction, told := "", (*history.Op)(nil)
	if len(m.receipts) > 0 {
		transaction, told = m.receipts[0].Transaction, m.receipts[0].op
	}
	for _, op := range m.checkBacks {
		if asked := op.Request.(call.CheckBack).Transaction; told == nil {
			transaction, told = asked, op
		} else if asked != transaction {
			return "has two transactions", told, op
		}
	}
	firsts := make(map[string]claim, 2)
	for _, c := range x.claims(m) {
		if c.redriven {
			continue
		}
		if earlier, known := firsts[c.topic]; !known {
			firsts[c.topic] = c
		} else if earlier.offset != c.offset || earlier.shard != c.shard {
			return fmt.Sprintf("is at %s and at %s", earlier.slot, c.slot), earlier.op, c.op
		}
	}
	return "", nil, nil
}

func offsetReused(x *index, report Report) {
	type holder struct {
		id string
		op *history.Op
	}
	holders := make(map[slot]holder, len(x.messages))
	for _, m := range x.messages {
		for _, c := range x.claims(m) {
			if other, taken := holders[c.slot]; taken && other.id != m.id {
				report(fmt.Sprintf("%s names both %s and %s", c.slot, other.id, m.id), other.op, c.op)
			}
			holders[c.slot] = holder{m.id, c.op}
		}
	}
}
