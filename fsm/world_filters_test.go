package fsm

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// The model's polls, with the filters that a group remembers and its suspects.

const hour = 60 * 60 * 1000

// testFilters are the filters in use, by name.
var testFilters = map[string]func(*messageCopy) bool{
	"all": func(*messageCopy) bool { return true },
	"red": func(p *messageCopy) bool { return p.Tag == "red" },
	// A message with no size is neither small nor not.
	"large": func(p *messageCopy) bool { return p.Properties["size"] == "9" },
}

// remember notes a poll's filter, and reports whether that made the group forget another.
func (w *world) remember(r *reader, mine string) (forgot bool) {
	_, known := r.absent[mine]
	if !w.level3 || known && len(r.absent) == 1 {
		return false
	}
	for name, absent := range r.absent {
		if r.absent[name] += min(w.clock-r.polled, hour/4); absent == 0 {
			r.absent[name] = 1
		}
	}
	r.absent[mine], r.polled = 0, w.clock
	for _, t := range r.deliveries {
		for name := range maps.Clone(t.leftFor) {
			if !known {
				t.leftFor[mine] = true
			}
			if r.absent[name] >= hour {
				for heir := range r.absent {
					t.leftFor[heir] = true
				}
			}
		}
		maps.DeleteFunc(t.leftFor, func(name string, _ bool) bool { return r.absent[name] >= hour })
	}
	before := len(r.absent)
	maps.DeleteFunc(r.absent, func(_ string, absent int64) bool { return absent >= hour })
	return len(r.absent) < before
}

// wantedBy says whether a poll takes a message, and else which other filters would.
func (w *world) wantedBy(r *reader, t *deliveryState, filterName string) (mine bool, others map[string]bool) {
	if testFilters[filterName](t.messageCopy) {
		return true, nil
	}
	for name := range r.absent {
		if testFilters[name](t.messageCopy) {
			if others == nil {
				others = make(map[string]bool)
			}
			others[name] = true
		}
	}
	owed := t.only != nil || t.phase == out && (!w.level3 || t.attempt > 0 || t.outOfOrder)
	return owed && others == nil, others
}

// hasRoom reports whether a push consumer may be given a message beside those it holds.
func (w *world) hasRoom(g *groupModel, client string, strikes uint32) bool {
	allowed := func(strikes uint32) int { return []int{math.MaxInt, 32, 1}[min(strikes, 2)] }
	held, most := 0, allowed(strikes)
	for _, s := range w.topicModels {
		for _, t := range cmp.Or(s.readers[g], &reader{}).deliveries {
			trial := int64(5*60*1000) << (max(t.strikes, 2) - 2)
			if t.phase == out && t.held && t.holder == client && t.until > w.clock && w.clock-t.granted < trial {
				held, most = held+1, min(most, allowed(t.strikes))
			}
		}
	}
	return held < most
}

// abandon ends a lease that its push consumer has not answered.
func (w *world) abandon(t *deliveryState, blamed bool) {
	if t.failure = w.event(consumerLeft, t, w.clock); t.until <= w.clock {
		t.failure = w.event(timedOut, t, t.until)
	}
	t.held, t.until = false, min(t.until, w.clock)
	if w.level3 && blamed {
		t.strikes = max(t.strikes, 2)
	} else if w.level3 {
		t.strikes, t.suspended = t.strikes+1, true
	}
}

func (w *world) settleUnanswered(r *reader, t *deliveryState) {
	w.returnRest(r, t)
	switch {
	case !w.level3 || t.phase != out || !t.held:
	case t.renewed:
		t.held, t.strikes, t.failure = false, 0, w.event(timedOut, t, t.until)
	default:
		w.abandon(t, t.strikes >= 2)
	}
}

// next returns what an ordinary group's poll comes to next, or nil.
func (w *world) next(r *reader, filterName string) *deliveryState {
	waiting := slices.Concat(w.runOut(r, false),
		slices.DeleteFunc(slices.Clone(r.deliveries), func(t *deliveryState) bool { return t.phase != out || !t.leftFor[filterName] }),
		slices.DeleteFunc(slices.Clone(r.deliveries), func(t *deliveryState) bool { return t.phase != fresh }))
	if len(waiting) == 0 {
		return nil
	}
	return slices.MaxFunc(waiting, func(a, b *deliveryState) int { return cmp.Compare(a.GetPriority(), b.GetPriority()) })
}

// poll is crowded if it stops at a message that its consumer has no room for.
func (w *world) poll(a pollModel) (given []*deliveryState, crowded bool) {
	r, asked := w.reader(a.topic, a.group), a.count
	next := func() *deliveryState { return w.next(r, a.filterName) }
	if r.lite() {
		for _, t := range r.deliveries {
			if t.phase != ended && (t.liteTopicModel == nil || !r.mayHave(t)) {
				w.end(r, t, isFiltered)
				t.passed = w.level3 && r.mayHave(t)
			}
		}
		next = func() *deliveryState { return w.oldestFreeHead(r, a.client, a.filterName) }
	}
	// open has the runs that have taken all that waited of their keys.
	open := make(map[string]*runModel)
	for t := next(); t != nil && len(given) < a.count; t = next() {
		w.settleUnanswered(r, t)
		mine, others := w.wantedBy(r, t, a.filterName)
		switch {
		case !r.mayHave(t) || !mine && others == nil:
			w.end(r, t, isFiltered)
		case mine && a.push && !w.hasRoom(r.groupModel, a.client, t.strikes):
			return given, true
		case mine && t.phase == fresh && open[t.order()].hasRoom(a):
			given = append(given, w.grant(r, a, t, open[t.order()]))
		case t.phase == fresh && !r.lite() && r.underWay(t) != nil:
			t.phase = lined
			delete(open, t.order())
		case !mine:
			if t.leftFor = others; t.phase == fresh {
				t.phase, t.until = out, w.clock
			}
		default:
			attempt := t.attempt
			if !t.suspended {
				attempt++
			}
			stray := w.level3 && a.runLength > 0 && t.order() != "" && t.outOfOrder
			inRuns := w.level3 && min(a.runLength, asked) > 1 && t.order() != ""
			if w.level3 && !a.push && attempt > 1 && attempt >= r.groupModel.maxAttempts || stray {
				if a.count = 1; len(given) > 0 {
					return given, false
				}
			}
			run := &runModel{}
			if given = append(given, w.grant(r, a, t, run)); !inRuns {
				continue
			}
			switch w.extend(r, a, run, &given) {
			case stoppedByLoad:
				return given, true
			case tookAll:
				open[t.order()] = run
			}
		}
	}
	return given, false
}
