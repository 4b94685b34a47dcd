package oracle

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
	// Past ownerPatience for one name, or ownersPatience for all, the search is
	// reported as undecided.
	ownerPatience  = 10 * time.Second
	ownersPatience = time.Minute
	// lapseSlack is the time a leader has to propose a lapse that it has decided.
	lapseSlack = time.Second
)

// move is what a step does to a name's owner.
type move int

const (
	take      move = iota // a subscribe
	mayTake               // a subscribe whose outcome is unknown
	mayAdopt              // a full sync that lists the name, and takes it only if it is free
	release               // an unsubscribe
	mayLetGo              // a lapse, an unknown unsubscribe, or a full sync that omits the name
	mustOwnIt             // a delivery
	doubt                 // a recovery
)

type step struct {
	move   move
	client string
	// op is nil for a lapse or a recovery.
	op *history.Op
}

// owner is the model's state. The zero one is nobody.
type owner struct {
	client string
	// inDoubt means from before a recovery. Such an owner yields to a full sync.
	inDoubt bool
}

var ownerModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{owner{}} },
	Step: func(state, input, _ any) []any {
		now, s := state.(owner), input.(step)
		caller, nobody := owner{client: s.client}, owner{}
		switch {
		case s.move == take && now.client != s.client:
			return []any{caller}
		case s.move == mayTake:
			return []any{now, caller, nobody} // It may also have landed, and lapsed since.
		case s.move == mayAdopt && (now == nobody || now.inDoubt):
			return []any{now, caller}
		case s.move == release && now.client == s.client:
			return []any{nobody}
		case s.move == mayLetGo && now.client == s.client:
			return []any{now, nobody}
		case s.move == doubt && now != nobody:
			return []any{owner{now.client, true}}
		case s.move == mustOwnIt && now.client != s.client:
			return nil
		default:
			return []any{now}
		}
	},
}).ToModel()

// oneOwner finds a lite topic whose deliveries no sequence of single owners explains.
func oneOwner(x *index, report report) { x.checkOwners(ownersPatience, report) }

func (x *index) checkOwners(patience time.Duration, report report) {
	byName, end := x.ownerSteps(), time.Now().Add(patience)
	judge := func(steps []porcupine.Operation) porcupine.CheckResult {
		left := min(time.Until(end), ownerPatience)
		if left <= 0 {
			return porcupine.Unknown
		}
		return porcupine.CheckOperationsTimeout(ownerModel, steps, left)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		switch steps := byName[name]; judge(steps) {
		case porcupine.Unknown:
			report(fmt.Sprintf("undecided: the search for the owners of lite topic %s ran out of time, over %d steps", name, len(steps)))
		case porcupine.Illegal:
			wrong := firstWrong(steps, judge)
			report(fmt.Sprintf("client %s was handed a message of lite topic %s, which it did not own", wrong.client, name), ownerEvidence(steps, wrong)...)
		}
	}
}

// firstWrong returns the first delivery that cannot be explained with those before it.
func firstWrong(steps []porcupine.Operation, judge func([]porcupine.Operation) porcupine.CheckResult) step {
	var deliveries, changes []porcupine.Operation
	for _, s := range steps {
		if s.Input.(step).move == mustOwnIt {
			deliveries = append(deliveries, s)
		} else {
			changes = append(changes, s)
		}
	}
	first := sort.Search(len(deliveries)-1, func(i int) bool { return judge(slices.Concat(changes, deliveries[:i+1])) == porcupine.Illegal })
	return deliveries[first].Input.(step)
}

// ownerEvidence is a wrong delivery, with the last change before it that was made by
// its client, and the last subscribe by another.
func ownerEvidence(steps []porcupine.Operation, wrong step) []*history.Op {
	var own, rival *history.Op
	for _, operation := range steps {
		switch s := operation.Input.(step); {
		case s.op == nil || s.move == mustOwnIt || s.op.Invoked.After(wrong.op.Completed):
		case s.client == wrong.client:
			own = s.op
		case s.move == take && (rival == nil || s.op.ID > rival.ID):
			rival = s.op
		}
	}
	return []*history.Op{own, rival, wrong.op}
}

// ownerSteps splits the history by name.
func (x *index) ownerSteps() map[string][]porcupine.Operation {
	byName := make(map[string][]porcupine.Operation)
	if x.LiteTimeout == 0 || len(x.ops) == 0 {
		return byName
	}
	start := x.ops[0].Invoked
	add := func(name string, s step, from, to time.Time) {
		// An open end is far off, since Sub saturates.
		byName[name] = append(byName[name], porcupine.Operation{Input: s, Call: int64(from.Sub(start)), Return: min(int64(to.Sub(start)), math.MaxInt64-1)})
	}
	// Only a client that has claimed a name can let it go.
	claimed, heard := make(map[string]map[string]bool), make(map[string][]*history.Op)
	born := make(map[string]time.Time)
	var leases []*history.Op
	for _, op := range x.ops {
		if request, ok := op.Request.(call.Sync); ok && possible(op) {
			if claimed[op.Client] == nil {
				claimed[op.Client], born[op.Client] = make(map[string]bool), op.Invoked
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
				for name, move := range moves(request, succeeded(op), claimed[op.Client]) {
					add(name, step{move, op.Client, op}, op.Invoked, to)
				}
			}
		case call.Receive:
			if request.Group != x.Group {
				continue
			}
			for _, d := range deliveriesOf(op) {
				add(d.Lite, step{mustOwnIt, op.Client, op}, op.Invoked, to)
			}
			if len(deliveriesOf(op)) > 0 {
				leases = append(leases, op)
			}
		default:
			continue
		}
		if succeeded(op) {
			heard[op.Client] = append(heard[op.Client], op)
		}
	}
	for _, client := range slices.Sorted(maps.Keys(claimed)) {
		for _, gap := range silences(born[client], heard[client], leases, x.LiteTimeout) {
			for name := range claimed[client] {
				add(name, step{mayLetGo, client, nil}, gap[0], gap[1])
			}
		}
	}
	for _, span := range x.Recoveries {
		for name := range byName {
			add(name, step{move: doubt}, span.From, span.To)
		}
	}
	return byName
}

// moves says what a sync does to each name.
func moves(request call.Sync, certain bool, claimed map[string]bool) map[string]move {
	moves, listed := make(map[string]move), mayLetGo
	switch {
	case request.Action == call.FullSync:
		listed = mayAdopt
		for name := range claimed {
			moves[name] = mayLetGo
		}
	case request.Action == call.Subscribe && certain:
		listed = take
	case request.Action == call.Subscribe:
		listed = mayTake
	case certain:
		listed = release
	}
	for _, name := range request.Names {
		moves[name] = listed
	}
	return moves
}

// silences returns the spans in which a client's subscriptions may have lapsed. Half
// of the timeout counts as silence, since one answer may have come from a deposed
// leader. A lapse that was decided has landed, or never will, once a later lease has.
func silences(born time.Time, heard, leases []*history.Op, timeout time.Duration) (spans [][2]time.Time) {
	last := born
	for _, op := range heard {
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
