package checker

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	// After ownerTimeout for one lite topic, or ownersTimeout for all, the linearizability search is reported
	// as undecided.
	ownerTimeout  = 10 * time.Second
	ownersTimeout = time.Minute
	// lapseSlack is how long a leader may take to propose a subscription's expiry after deciding it.
	lapseSlack = time.Second
)

// transition is what a step does to a lite topic's owner.
type transition int

const (
	take       transition = iota // a subscribe
	mayTake                      // a subscribe whose outcome is unknown
	mayAdopt                     // a full sync that lists the name, and takes it only if it is free
	release                      // an unsubscribe
	mayRelease                   // a lapse, an unknown unsubscribe, or a full sync that omits the name
	deliver                      // a delivery
	recovered                    // a recovery
)

type step struct {
	transition transition
	client     string
	// op is nil for an expiry or a recovery.
	op *history.Op
}

// owner is the model's state. The zero value is no owner.
type owner struct {
	client string
	// inDoubt marks an owner from before a recovery, which a full sync may replace.
	inDoubt bool
}

var ownerModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{owner{}} },
	Step: func(state, input, _ any) []any {
		now, s := state.(owner), input.(step)
		caller, nobody := owner{client: s.client}, owner{}
		switch {
		case s.transition == take && now.client != s.client:
			return []any{caller}
		case s.transition == mayTake:
			return []any{now, caller, nobody} // The subscribe may also have taken effect, and then expired.
		case s.transition == mayAdopt && (now == nobody || now.inDoubt):
			return []any{now, caller}
		case s.transition == release && now.client == s.client:
			return []any{nobody}
		case s.transition == mayRelease && now.client == s.client:
			return []any{now, nobody}
		case s.transition == recovered && now != nobody:
			return []any{owner{now.client, true}}
		case s.transition == deliver && now.client != s.client:
			return nil
		default:
			return []any{now}
		}
	},
}).ToModel()

// oneOwner checks with porcupine that each lite topic's history is linearizable, as a register that holds one
// owner.
func oneOwner(x *index, report Report) { x.checkOwners(ownersTimeout, report) }

func (x *index) checkOwners(timeout time.Duration, report Report) {
	byName, end := x.ownerSteps(), time.Now().Add(timeout)
	linearizable := func(steps []porcupine.Operation) porcupine.CheckResult {
		left := min(time.Until(end), ownerTimeout)
		if left <= 0 {
			return porcupine.Unknown
		}
		return porcupine.CheckOperationsTimeout(ownerModel, steps, left)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		switch steps := byName[name]; linearizable(steps) {
		case porcupine.Unknown:
			report(fmt.Sprintf("undecided: the search for the owners of lite topic %s ran out of time, over %d steps", name, len(steps)))
		case porcupine.Illegal:
			wrong := firstWrong(steps, linearizable)
			report(fmt.Sprintf("client %s was handed a message of lite topic %s, which it did not own", wrong.client, name), ownerEvidence(steps, wrong)...)
		}
	}
}

// firstWrong returns the first delivery that makes the history not linearizable.
func firstWrong(steps []porcupine.Operation, linearizable func([]porcupine.Operation) porcupine.CheckResult) step {
	var deliveries, changes []porcupine.Operation
	for _, s := range steps {
		if s.Input.(step).transition == deliver {
			deliveries = append(deliveries, s)
		} else {
			changes = append(changes, s)
		}
	}
	first := sort.Search(len(deliveries)-1, func(i int) bool { return linearizable(slices.Concat(changes, deliveries[:i+1])) == porcupine.Illegal })
	return deliveries[first].Input.(step)
}

// ownerEvidence returns a wrong delivery, its client's last subscription change before it, and the last
// subscribe by another client.
func ownerEvidence(steps []porcupine.Operation, wrong step) []*history.Op {
	var own, rival *history.Op
	for _, operation := range steps {
		switch s := operation.Input.(step); {
		case s.op == nil || s.transition == deliver || s.op.Invoked.After(wrong.op.Completed):
		case s.client == wrong.client:
			own = s.op
		case s.transition == take && (rival == nil || s.op.ID > rival.ID):
			rival = s.op
		}
	}
	return []*history.Op{own, rival, wrong.op}
}

// ownerSteps partitions the history by lite topic. Each shard lets subscriptions expire by itself, so there
// only the calls that surely reached it show that a client is alive.
func (x *index) ownerSteps() map[string][]porcupine.Operation {
	if !x.Spread() {
		return x.ownerStepsOn(func(*history.Op) bool { return true })
	}
	byName := make(map[string][]porcupine.Operation)
	for _, shard := range x.Shards {
		steps := x.ownerStepsOn(func(op *history.Op) bool {
			sync, _ := op.Request.(call.Sync)
			return sync.Action == call.FullSync || slices.ContainsFunc(deliveriesOf(op), func(d call.Delivery) bool { return d.Shard == shard })
		})
		for _, m := range x.messages {
			if d := m.earliest(x.Topic); d != nil && d.Shard == shard && steps[d.Lite] != nil {
				byName[d.Lite] = steps[d.Lite]
			}
		}
	}
	return byName
}

// ownerStepsOn is ownerSteps as one shard saw the history.
func (x *index) ownerStepsOn(reached func(*history.Op) bool) map[string][]porcupine.Operation {
	byName := make(map[string][]porcupine.Operation)
	if x.LiteTimeout == 0 || len(x.ops) == 0 {
		return byName
	}
	start := x.ops[0].Invoked
	add := func(name string, s step, from, to time.Time) {
		// An indeterminate operation returns at the end of time. Sub saturates, so stay below the maximum.
		byName[name] = append(byName[name], porcupine.Operation{Input: s, Call: int64(from.Sub(start)), Return: min(int64(to.Sub(start)), math.MaxInt64-1)})
	}
	// Only a client that has listed a lite topic can release it.
	claimed, answered := make(map[string]map[string]bool), make(map[string][]*history.Op)
	firstSync := make(map[string]time.Time)
	var leases []*history.Op
	for _, op := range x.ops {
		if request, ok := op.Request.(call.Sync); ok && possible(op) {
			if claimed[op.Client] == nil {
				claimed[op.Client], firstSync[op.Client] = make(map[string]bool), op.Invoked
			}
			for _, name := range request.Names {
				claimed[op.Client][name] = true
			}
		}
	}
	for _, op := range x.ops {
		to := op.Completed
		if !succeeded(op) {
			to = never
		}
		switch request := op.Request.(type) {
		case call.Sync:
			if possible(op) {
				for name, transition := range transitions(request, succeeded(op), claimed[op.Client]) {
					add(name, step{transition, op.Client, op}, op.Invoked, to)
				}
			}
		case call.Receive:
			if request.Group != x.Group {
				continue
			}
			for _, d := range deliveriesOf(op) {
				add(d.Lite, step{deliver, op.Client, op}, op.Invoked, to)
			}
			if len(deliveriesOf(op)) > 0 && reached(op) {
				leases = append(leases, op)
			}
		default:
			continue
		}
		if succeeded(op) && reached(op) {
			answered[op.Client] = append(answered[op.Client], op)
		}
	}
	for _, client := range slices.Sorted(maps.Keys(claimed)) {
		for _, gap := range idleSpans(firstSync[client], answered[client], leases, x.LiteTimeout) {
			for name := range claimed[client] {
				add(name, step{mayRelease, client, nil}, gap[0], gap[1])
			}
		}
	}
	for _, span := range x.Recoveries {
		for name := range byName {
			add(name, step{transition: recovered}, span.From, span.To)
		}
	}
	return byName
}

// transitions returns what a sync does to each lite topic.
func transitions(request call.Sync, certain bool, claimed map[string]bool) map[string]transition {
	transitions, listed := make(map[string]transition), mayRelease
	switch {
	case request.Action == call.FullSync:
		listed = mayAdopt
		for name := range claimed {
			transitions[name] = mayRelease
		}
	case request.Action == call.Subscribe && certain:
		listed = take
	case request.Action == call.Subscribe:
		listed = mayTake
	case certain:
		listed = release
	}
	for _, name := range request.Names {
		transitions[name] = listed
	}
	return transitions
}

// idleSpans returns the intervals in which a client's subscriptions may have expired. Half of the timeout
// counts as idle, since one answer may have come from a deposed leader. Once a later lease has committed, a
// pending expiry has either committed or never will.
func idleSpans(firstSync time.Time, answered, leases []*history.Op, timeout time.Duration) (spans [][2]time.Time) {
	last := firstSync
	for _, op := range answered {
		if op.Completed.Sub(last) >= timeout/2 {
			end := never
			if i := sort.Search(len(leases), func(i int) bool { return leases[i].Invoked.Sub(op.Completed) > lapseSlack }); i < len(leases) {
				end = leases[i].Completed
			}
			spans = append(spans, [2]time.Time{last.Add(timeout / 2), end})
		}
		last = op.Invoked
	}
	return append(spans, [2]time.Time{last.Add(timeout / 2), never})
}
