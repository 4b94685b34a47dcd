package checker

import "github.com/ferrymq/ferry/scripts/jepsen/internal/call"

var (
	a, b          = plain("a"), plain("b")
	t1, t2, moved = timer("t1", 1000), timer("t2", 2000), timer("t1", 3000)
	k1, k2        = keyed("k1", "key"), keyed("k2", "key")
	l1, l2        = inLite("l1", "n"), inLite("l2", "n")
	h             = half("h")
)

// markers sends timers that are already due, which fill the topic from offset 0.
func markers(s *script, times ...int) {
	for i, when := range times {
		m := timer(clock(at(when)), 0)
		s.send(when, ok, int64(i), m)
		s.get(when+10, m, int64(i), 1)
	}
}

type verdict bool

const bad, good verdict = true, false

// table holds, for each check, histories that must fail it and histories that must pass.
type table map[string][]struct {
	want  verdict
	name  string
	write func(*script)
}

var coreCases = table{
	"lost": {
		{bad, "acknowledged", func(s *script) {
			s.send(0, ok, 0, a)
			s.audit()
		}},
		{bad, "delivered, then gone", func(s *script) {
			s.send(0, unknown, 0, a)
			s.get(20, a, 0, 1)
			s.audit()
		}},
		{bad, "half a batch", func(s *script) {
			s.send(0, unknown, 0, a, b)
			s.audit(a)
		}},
		{bad, "no audit", func(s *script) {
			s.send(0, ok, 0, a)
		}},
		{bad, "timer", func(s *script) {
			s.hold(0, t1)
			s.audit()
		}},
		{bad, "timer whose cancel came too late", func(s *script) {
			s.hold(0, t1)
			s.cancel(1000, unknown, t1)
			s.cancel(5000, call.NotPending, t1)
			s.audit()
		}},
		{bad, "commit", func(s *script) {
			s.hold(0, h)
			s.end(20, ok, h, true)
			s.audit()
		}},
		{bad, "half message", func(s *script) {
			s.hold(0, h)
			s.end(20, call.NoTransaction, h, false)
		}},
		{bad, "dead letter", func(s *script) {
			s.send(0, ok, 0, a)
			s.read(20, letters, "watchers", call.Delivery{Message: a, Attempt: 1})
			s.audit(a)
		}},
		{good, "unknown or failed sends", func(s *script) {
			s.send(0, ok, 0, a)
			s.send(20, unknown, 0, b)
			s.send(40, failed, 0, k1)
			s.audit(a)
		}},
		{good, "unknown cancel and commit", func(s *script) {
			s.hold(0, t1)
			s.cancel(20, unknown, t1)
			s.hold(0, h)
			s.end(20, unknown, h, true)
			s.audit()
		}},
	},
	"invented": {
		{bad, "delivery", func(s *script) {
			s.get(0, a, 0, 1)
		}},
		{bad, "check-back", func(s *script) {
			s.call(0, ok, call.CheckBack{Message: h}, nil)
		}},
		{good, "unknown send", func(s *script) {
			s.send(0, unknown, 0, a)
			s.get(20, a, 0, 1)
		}},
	},
	"damaged": {
		{bad, "body", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, call.Message{ID: "a", Sum: b.Sum}, 0, 1)
		}},
		{bad, "message group", func(s *script) {
			s.send(0, ok, 0, k1)
			s.get(20, keyed("k1", "other"), 0, 1)
		}},
		{good, "unknown send", func(s *script) {
			s.send(0, unknown, 0, a)
			s.get(20, a, 0, 1)
			s.dead(5000, a, 0)
		}},
	},
	"stored-after-failure": {
		{bad, "only send", func(s *script) {
			s.send(0, failed, 0, a)
			s.get(20, a, 0, 1)
		}},
		{bad, "before the repeat", func(s *script) {
			s.send(0, failed, 0, a)
			s.get(20, a, 0, 1)
			s.send(50, ok, 0, a)
		}},
		{good, "unknown, then failed", func(s *script) {
			s.send(0, unknown, 0, a)
			s.send(20, failed, 0, a)
			s.get(40, a, 0, 1)
		}},
	},
	"stored-twice": {
		{bad, "receipts", func(s *script) {
			s.send(0, ok, 0, a)
			s.send(20, ok, 1, a)
		}},
		{bad, "after an unknown send", func(s *script) {
			s.send(0, unknown, 0, a)
			s.send(20, ok, 1, a)
			s.audit(a, a)
		}},
		{bad, "fired twice", func(s *script) {
			s.hold(0, t1)
			s.audit(t1, t1)
		}},
		{bad, "dead-lettered twice", func(s *script) {
			s.send(0, ok, 0, a)
			s.dead(5000, a, 0)
			s.dead(5000, a, 1)
		}},
		{bad, "transactions", func(s *script) {
			s.hold(0, h)
			s.call(900, ok, call.CheckBack{Message: h, Transaction: "other"}, nil)
		}},
		{good, "repeats", func(s *script) {
			s.send(0, unknown, 0, a)
			s.send(20, ok, 0, a)
			s.send(40, ok, 0, a)
			s.dead(5000, a, 7)
			s.audit(a)
		}},
	},
	"offset-reused": {
		{bad, "two receipts", func(s *script) {
			s.send(0, ok, 0, a)
			s.send(20, ok, 0, b)
		}},
		{bad, "receipt and delivery", func(s *script) {
			s.send(0, ok, 0, a)
			s.send(20, unknown, 0, b)
			s.audit(b)
		}},
		{good, "unknown send, and lite topics", func(s *script) {
			s.send(0, unknown, 0, a)
			s.send(20, ok, 0, b)
			s.send(40, ok, 0, l1)
			s.send(60, ok, 0, inLite("l3", "other"))
		}},
	},
	"timer-early": {
		{bad, "past the tolerance", func(s *script) {
			s.hold(0, t1)
			s.get(737, t1, 0, 1)
		}},
		{bad, "at its old time", func(s *script) {
			s.hold(0, t1)
			s.move(20, ok, moved)
			s.get(1000, moved, 0, 1)
		}},
		{bad, "not pending", func(s *script) {
			s.hold(0, t1)
			s.cancel(100, call.NotPending, t1)
		}},
		{good, "at the tolerance", func(s *script) {
			s.hold(0, t1)
			s.get(738, t1, 0, 1)
		}},
		{good, "long poll", func(s *script) {
			s.hold(0, t1)
			s.get(20, t1, 0, 1)
			s.until(1000)
		}},
		{good, "unknown reschedule to sooner", func(s *script) {
			s.hold(0, moved)
			s.move(20, unknown, t1)
			s.get(1000, t1, 0, 1)
		}},
	},
	"timer-due": {
		{bad, "reschedule forgotten", func(s *script) {
			s.hold(0, t1)
			s.move(20, ok, moved)
			s.get(3000, t1, 0, 1)
		}},
		{bad, "failed reschedule", func(s *script) {
			s.hold(0, t1)
			s.move(20, failed, moved)
			s.get(3000, moved, 0, 1)
		}},
		{bad, "second reschedule forgotten", func(s *script) {
			s.hold(0, t1)
			s.move(20, ok, moved)
			s.move(40, ok, timer("t1", 4000))
			s.get(4000, moved, 0, 1)
		}},
		{good, "unknown reschedule lands last", func(s *script) {
			s.hold(0, t1)
			s.move(20, unknown, moved)
			s.move(40, ok, timer("t1", 4000))
			s.get(3000, moved, 0, 1)
		}},
		{good, "unknown reschedule is lost", func(s *script) {
			s.hold(0, t1)
			s.move(20, unknown, moved)
			s.get(1000, t1, 0, 1)
		}},
	},
	"timer-stalled": {
		{bad, "sends go on", func(s *script) {
			s.hold(0, t1)
			markers(s, 1000, 2000, 3000, 4000, 5000)
			s.get(6000, t1, 5, 1)
		}},
		{good, "outage", func(s *script) {
			s.hold(0, t1)
			markers(s, 500, 1000, 30_000, 30_010, 30_020)
			s.get(30_050, t1, 5, 1)
		}},
		{good, "unknown reschedule", func(s *script) {
			s.hold(0, t1)
			s.move(20, unknown, moved)
			markers(s, 1000, 2000, 3000, 4000, 5000)
			s.get(6000, moved, 5, 1)
		}},
	},
	"timer-order": {
		{bad, "overtaken", func(s *script) {
			s.hold(0, t1)
			s.hold(20, t2)
			s.audit(t2, t1)
		}},
		{good, "in order", func(s *script) {
			s.hold(0, t2)
			s.hold(20, t1)
			s.audit(t1, t2)
		}},
		{good, "slow send", func(s *script) {
			s.hold(0, t1)
			s.until(1900)
			s.hold(20, t2)
			s.audit(t2, t1)
		}},
		{good, "unknown reschedule", func(s *script) {
			s.hold(0, t1)
			s.move(20, unknown, moved)
			s.hold(20, t2)
			s.audit(t2, moved)
		}},
	},
	"cancel-final": {
		{bad, "fired", func(s *script) {
			s.hold(0, t1)
			s.cancel(995, ok, t1)
			s.get(1000, t1, 0, 1)
		}},
		{bad, "repeat refused", func(s *script) {
			s.hold(0, t1)
			s.cancel(20, ok, t1)
			s.cancel(2000, call.NotPending, t1)
		}},
		{bad, "rescheduled", func(s *script) {
			s.hold(0, t1)
			s.cancel(20, ok, t1)
			s.move(40, ok, moved)
		}},
		{good, "unknown cancel, and repeats", func(s *script) {
			s.hold(0, t1)
			s.cancel(20, unknown, t1)
			s.get(1000, t1, 0, 1)
			s.hold(0, t2)
			s.cancel(20, ok, t2)
			s.cancel(40, failed, t2)
			s.cancel(60, ok, t2)
		}},
	},
	"acked-returned": {
		{bad, "later poll", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.ack(40, ok, a, 1)
			s.get(2000, a, 0, 2)
			s.ack(2020, ok, a, 2)
		}},
		{bad, "stale ack answered OK", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(2000, a, 0, 2)
			s.ack(2020, ok, a, 1)
		}},
		{bad, "repeat refused", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.ack(40, ok, a, 1)
			s.ack(60, call.Stale, a, 1)
		}},
		{good, "unknown acks", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.ack(40, unknown, a, 1)
			s.get(2000, a, 0, 2)
			s.ack(2020, unknown, a, 2)
			s.ack(3000, ok, a, 1)
		}},
	},
	"acked-and-dead": {
		{bad, "last attempt", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 3)
			s.ack(40, ok, a, 3)
			s.dead(5000, a, 0)
		}},
		{good, "unknown ack", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 3)
			s.ack(40, unknown, a, 3)
			s.dead(5000, a, 0)
		}},
	},
	"unfinished": {
		{bad, "abandoned", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.audit(a)
		}},
		{bad, "skipped", func(s *script) {
			s.send(0, ok, 0, a)
			s.audit(a)
		}},
		{bad, "unknown ack, then refused", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.ack(40, unknown, a, 1)
			s.ack(5000, call.Stale, a, 1)
			s.audit(a)
		}},
		{good, "unknown ack, and late send", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.ack(40, unknown, a, 1)
			s.send(60, unknown, 0, b)
			s.audit(a, b)
		}},
		{good, "dead letter", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.dead(5000, a, 0)
			s.audit(a)
		}},
	},
	"attempts": {
		{bad, "repeated", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(2000, a, 0, 1)
		}},
		{good, "the last, across a recovery", repeatAround(1000, 3)},
		{bad, "an earlier one, across a recovery", repeatAround(1000, 2)},
		{bad, "the last, before a recovery", repeatAround(3000, 3)},
		{bad, "going back", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(2000, a, 0, 3)
			s.get(4000, a, 0, 2)
		}},
		{bad, "past the limit", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(2000, a, 0, 4)
		}},
		{good, "lost and slow replies", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 3)
			s.until(4000)
			s.get(40, a, 0, 1)
			s.call(1500, unknown, call.Receive{Topic: "t", Group: "g"}, nil)
		}},
	},
	"lease-overlap": {
		{bad, "past the tolerance", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(757, a, 0, 2)
		}},
		{bad, "extension forgotten", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.extend(500, ok, a, 1, 2000)
			s.get(1100, a, 0, 2)
		}},
		{bad, "dead-lettered", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 3)
			s.dead(100, a, 0)
		}},
		{good, "at the tolerance", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.get(758, a, 0, 2)
		}},
		{good, "unknown extension", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.extend(500, unknown, a, 1, 2000)
			s.get(1100, a, 0, 2)
		}},
		{good, "unknown release", func(s *script) {
			s.send(0, ok, 0, a)
			s.get(20, a, 0, 1)
			s.extend(40, unknown, a, 1, 0)
			s.get(60, a, 0, 2)
		}},
	},
	"send-order": {
		{bad, "overtaken", func(s *script) {
			s.send(0, ok, 1, k1)
			s.send(20, ok, 0, k2)
		}},
		{bad, "inside a batch", func(s *script) {
			s.send(0, unknown, 0, k1, k2)
			s.audit(k2, k1)
		}},
		{good, "unknown send lands late", func(s *script) {
			s.send(0, unknown, 0, k1)
			s.send(20, ok, 0, k2)
			s.send(40, ok, 1, k1)
		}},
	},
	"delivery-order": {
		{bad, "two out at once", func(s *script) {
			s.send(0, ok, 0, k1, k2)
			s.get(20, k1, 0, 1)
			s.get(40, k2, 1, 1)
			s.ack(60, ok, k1, 1)
		}},
		{bad, "after a lapse", func(s *script) {
			s.send(0, ok, 0, k1, k2)
			s.get(20, k1, 0, 1)
			s.get(2000, k2, 1, 1)
			s.get(3000, k1, 0, 2)
			s.dead(9000, k1, 0)
		}},
		{bad, "lite topic skips one", func(s *script) {
			s.send(0, ok, 0, l1, l2)
			s.get(20, l2, 1, 1)
			s.audit()
		}},
		{good, "unknown ack", func(s *script) {
			s.send(0, ok, 0, k1, k2)
			s.get(20, k1, 0, 1)
			s.ack(40, unknown, k1, 1)
			s.get(60, k2, 1, 1)
			s.audit(k1, k2)
		}},
		{good, "dead letter", func(s *script) {
			s.send(0, ok, 0, k1, k2)
			s.get(20, k1, 0, 3)
			s.get(1100, k2, 1, 1)
			s.dead(9000, k1, 0)
			s.audit(k1, k2)
		}},
		{good, "other key", func(s *script) {
			s.send(0, ok, 0, k1, keyed("x", "other"))
			s.get(20, keyed("x", "other"), 1, 1)
			s.audit()
		}},
	},
	"one-owner": {
		{bad, "evicted", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("x").get(200, l1, 0, 1)
		}},
		{bad, "full sync steals", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("y").polls(200, 9000)
			s.by("x").sync(6000, ok, call.FullSync, "n")
			s.by("x").get(6100, l1, 0, 1)
		}},
		{good, "full sync after a recovery", func(s *script) {
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.recover(200)
			s.by("x").sync(400, ok, call.FullSync, "n")
			s.by("x").get(500, l1, 0, 1)
		}},
		{bad, "full sync steals from an owner since the recovery", func(s *script) {
			s.recover(0)
			s.by("y").sync(200, ok, call.Subscribe, "n")
			s.by("x").sync(400, ok, call.FullSync, "n")
			s.by("x").get(500, l1, 0, 1)
		}},
		{bad, "unsubscribed", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.sync(100, ok, call.Unsubscribe, "n")
			s.get(200, l1, 0, 1)
		}},
		{bad, "unknown take-over, undone", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, unknown, call.Subscribe, "n")
			s.by("y").get(200, l1, 0, 1)
			s.by("x").get(300, l2, 1, 1)
		}},
		{good, "poll overlaps the take-over", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("x").get(50, l1, 0, 1)
			s.until(300)
		}},
		{good, "unknown take-over lands late", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("z").sync(50, unknown, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("y").get(200, l1, 0, 1)
			s.by("z").get(300, l2, 1, 1)
		}},
		{good, "owner vanishes", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("x").sync(6000, ok, call.FullSync, "n")
			s.by("x").get(6100, l1, 0, 1)
		}},
		{good, "owner omits the name", func(s *script) {
			s.by("x").sync(0, ok, call.Subscribe, "n")
			s.by("y").sync(100, ok, call.Subscribe, "n")
			s.by("y").polls(200, 9000)
			s.by("y").sync(5500, ok, call.FullSync)
			s.by("x").sync(6000, unknown, call.FullSync, "n")
			s.by("x").get(6100, l1, 0, 1)
		}},
	},
	"txn-outcome": {
		{bad, "both OK", func(s *script) {
			s.hold(0, h)
			s.end(20, ok, h, true)
			s.end(20, ok, h, false)
		}},
		{bad, "both refused", func(s *script) {
			s.hold(0, h)
			s.end(20, call.Decided, h, true)
			s.end(20, call.Decided, h, false)
		}},
		{bad, "rolled back and delivered", func(s *script) {
			s.hold(0, h)
			s.end(20, unknown, h, true)
			s.end(20, ok, h, false)
			s.get(40, h, 0, 1)
		}},
		{bad, "visible too soon", func(s *script) {
			s.hold(0, h)
			s.get(20, h, 0, 1)
			s.end(40, ok, h, true)
		}},
		{bad, "rolled back unasked", func(s *script) {
			s.hold(0, h)
			s.end(20, failed, h, false)
			s.end(40, call.Decided, h, true)
		}},
		{good, "unknown commit wins", func(s *script) {
			s.hold(0, h)
			s.end(20, unknown, h, true)
			s.end(40, call.Decided, h, false)
			s.get(60, h, 0, 1)
			s.end(80, ok, h, true)
		}},
		{good, "unknown commit loses", func(s *script) {
			s.hold(0, h)
			s.end(20, unknown, h, true)
			s.end(40, ok, h, false)
		}},
	},
	"undrained": {
		{bad, "never drained", func(s *script) {
			s.send(0, ok, 0, a)
		}},
		{bad, "backlog left", func(s *script) {
			s.audit()
			s.backlog("t", "g", 2)
		}},
		{bad, "no answer", func(s *script) {
			s.audit()
			s.call(0, unknown, call.Count{Of: call.PendingTimers, Topic: "t"}, nil)
		}},
		{good, "unknown, then empty", func(s *script) {
			s.call(0, unknown, call.Count{Of: call.Backlog, Topic: "t", Group: "g"}, nil)
			s.audit()
		}},
	},
	"too-little": {
		{bad, "unknown sends do not count", func(s *script) {
			s.spec.Coverage = Coverage{Sent: 2}
			s.send(0, ok, 0, a)
			s.send(20, unknown, 0, b)
		}},
		{good, "enough", func(s *script) {
			s.spec.Coverage = Coverage{Sent: 2, Batches: 1, Resends: 2}
			s.send(0, unknown, 0, a, b)
			s.send(20, ok, 0, a, b)
			s.send(40, ok, 0, a, b)
		}},
	},
}
