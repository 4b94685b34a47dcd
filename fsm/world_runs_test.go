package fsm

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The model's runs.

// runModel lists a run's unfinished messages, in order.
type runModel struct{ members []*deliveryState }

func (run *runModel) hasRoom(a pollModel) bool { return run != nil && len(run.members) < a.runLength }

// ahead returns the message before this one in its run, or nil.
func (t *deliveryState) ahead() *deliveryState {
	if t.run != nil {
		if at := slices.Index(t.run.members, t); at > 0 {
			return t.run.members[at-1]
		}
	}
	return nil
}

func (t *deliveryState) rest() []*deliveryState {
	if t.run == nil {
		return nil
	}
	return t.run.members[slices.Index(t.run.members, t)+1:]
}

// returnRest makes the messages behind one as if they had never been handed out.
func (w *world) returnRest(r *reader, t *deliveryState) {
	for _, follower := range t.rest() {
		w.retire(r, follower)
	}
	for _, follower := range t.rest() {
		t.run.members = t.run.members[:len(t.run.members)-1]
		if *follower = (deliveryState{messageCopy: follower.messageCopy}); !r.lite() {
			follower.phase = lined
		}
	}
}

// leaveRun comes before a message ends.
func (w *world) leaveRun(r *reader, t *deliveryState, how apipb.GroupState) {
	if t.run == nil {
		return
	}
	isHead := t.ahead() == nil
	if how != isAcked && (t.cutShort || isHead && (how == isDead || t.until <= w.clock)) {
		w.returnRest(r, t)
	}
	if rest := t.rest(); len(rest) > 0 {
		switch next := rest[0]; {
		case !next.push && !next.suspended && !next.cutShort:
			next.until = max(next.until, t.until)
		case next.held && isHead:
			if next.granted = w.clock; next.renewed {
				next.until = w.clock + 3*hour
			}
		}
	}
	t.run.members = slices.DeleteFunc(t.run.members, func(member *deliveryState) bool { return member == t })
	t.run = nil
}

func (w *world) grant(r *reader, a pollModel, t *deliveryState, run *runModel) *deliveryState {
	if w.retire(r, t); !t.suspended {
		t.attempt++
	}
	t.phase, t.until, t.holder, t.granted, t.leftFor = out, w.clock+a.invisible, a.client, w.clock, nil
	t.push, t.held, t.renewed, t.suspended, t.cutShort = a.push, a.push, false, false, false
	t.run, run.members = run, append(run.members, t)
	return t
}

type runEnd int

const (
	stopped runEnd = iota
	stoppedByLoad
	// tookAll means that no message of the key waits in its line.
	tookAll
)

// extend adds to a new run what waits behind its head.
func (w *world) extend(r *reader, a pollModel, run *runModel, given *[]*deliveryState) runEnd {
	head := run.members[0]
	for _, t := range r.deliveries[head.offset+1:] {
		if th := head.liteTopicModel; r.lite() && t.liteTopicModel == th && run.hasRoom(a) && len(*given) < a.count {
			r.runEnds[th] = max(r.runEnds[th], t.liteOffset+1)
		}
		if r.lite() && (t.liteTopicModel != head.liteTopicModel || t.phase == ended) || !r.lite() && (t.phase != lined || t.order() != head.order()) {
			continue
		}
		switch mine, others := w.wantedBy(r, t, a.filterName); {
		case !run.hasRoom(a) || len(*given) == a.count || !mine && others != nil:
			return stopped
		case !mine:
			w.end(r, t, isFiltered)
		case a.push && !w.hasRoom(r.groupModel, a.client, 0):
			return stoppedByLoad
		default:
			*given = append(*given, w.grant(r, a, t, run))
		}
	}
	if r.lite() {
		return stopped
	}
	return tookAll
}
