package broker

import (
	"container/list"
	"sync"

	"github.com/ferrymq/ferry/fsm"
)

// lines is the waiting polls, by topic and group, or in a lite group by client. Polls
// that can take the same messages share a line.
//
// A change wakes only the first in each line, and a poll that leaves wakes the next.
// So some poll always looks after every change, and one message does not send a
// thousand polls to Raft.
type lines struct {
	mu       sync.Mutex
	byTopic  map[uint64]map[uint64]lanes
	byClient map[fsm.Change]lanes
}

// lanes is the lines that one change wakes.
type lanes map[uint64]*line

// spot names a line.
type spot struct {
	fsm.Change
	lane uint64
}

type line struct {
	where   spot
	waiting list.List
	// reserved is how many messages the lease commands under way may take.
	reserved uint64
}

// place is one poll's place in a line. Its zero value is in none.
type place struct {
	line    *line
	element *list.Element
	wake    chan struct{}
}

func (l *lines) at(where spot) *line {
	if l.byTopic == nil {
		l.byTopic, l.byClient = make(map[uint64]map[uint64]lanes), make(map[fsm.Change]lanes)
	}
	beside := l.lanesAt(where.Change)
	if beside == nil {
		beside = make(lanes)
		if where.Client != "" {
			l.byClient[where.Change] = beside
		} else if groups := l.byTopic[where.Topic]; groups != nil {
			groups[where.Group] = beside
		} else {
			l.byTopic[where.Topic] = map[uint64]lanes{where.Group: beside}
		}
	}
	if beside[where.lane] == nil {
		beside[where.lane] = &line{where: where}
	}
	return beside[where.lane]
}

func (l *lines) lanesAt(where fsm.Change) lanes {
	if where.Client != "" {
		return l.byClient[where]
	}
	return l.byTopic[where.Topic][where.Group]
}

// moveOn wakes a line's first poll, or drops the line if it is not in use.
func (l *lines) moveOn(line *line) {
	if first := line.waiting.Front(); first != nil {
		select {
		case first.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	} else if line.reserved == 0 {
		l.drop(line.where)
	}
}

func (l *lines) drop(where spot) {
	beside := l.lanesAt(where.Change)
	switch delete(beside, where.lane); {
	case len(beside) > 0:
	case where.Client != "":
		delete(l.byClient, where.Change)
	default:
		if delete(l.byTopic[where.Topic], where.Group); len(l.byTopic[where.Topic]) == 0 {
			delete(l.byTopic, where.Topic)
		}
	}
}

// reserve decides whether a poll should propose, and returns nil if not. A poll
// on its last look does not defer to others, which may take less than they can.
func (l *lines) reserve(prospect fsm.Prospect, where spot, messages uint64, lastLook bool) (release func()) {
	if prospect.Where == (fsm.Change{}) || prospect.Needed {
		return func() {}
	}
	if prospect.Ready == 0 || prospect.Busy {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.at(where)
	if prospect.Ready <= line.reserved && !lastLook {
		return nil
	}
	return l.setAside(line, messages)
}

// claim is reserve for a lease command that is under way already.
func (l *lines) claim(where spot, messages uint64) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.setAside(l.at(where), messages)
}

func (l *lines) setAside(line *line, messages uint64) (release func()) {
	line.reserved += messages
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		line.reserved -= messages
		l.moveOn(line)
	}
}

// stand puts a poll in a line, unless it is there already.
func (l *lines) stand(p *place, where spot) (joined, first bool) {
	if p.line != nil && p.line.where != where {
		l.leave(p)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if joined = p.line == nil; joined {
		p.line, p.wake = l.at(where), make(chan struct{}, 1)
		p.element = p.line.waiting.PushBack(p.wake)
	}
	return joined, p.line.waiting.Front() == p.element
}

func (l *lines) leave(p *place) {
	if p.line == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p.line.waiting.Remove(p.element)
	l.moveOn(p.line)
	*p = place{}
}

func (l *lines) wake(changes []fsm.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, change := range changes {
		switch {
		case change.Topic == 0:
			for _, beside := range l.byClient {
				l.wakeLanes(beside)
			}
			for _, groups := range l.byTopic {
				l.wakeGroups(groups)
			}
		case change.Group == 0:
			l.wakeGroups(l.byTopic[change.Topic])
		default:
			l.wakeLanes(l.lanesAt(change))
		}
	}
}

func (l *lines) wakeGroups(groups map[uint64]lanes) {
	for _, beside := range groups {
		l.wakeLanes(beside)
	}
}

func (l *lines) wakeLanes(beside lanes) {
	for _, line := range beside {
		l.moveOn(line)
	}
}
