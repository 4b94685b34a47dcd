package broker

import (
	"container/list"
	"sync"

	"github.com/ferrymq/ferry/fsm"
)

// lines is the waiting polls, in one line for each topic and group, or in a lite
// group for each client.
//
// A change wakes only the first in line, and a poll that leaves wakes the next.
// So some poll always looks after every change, and one message does not send a
// thousand polls to Raft.
type lines struct {
	mu       sync.Mutex
	byTopic  map[uint64]map[uint64]*line
	byClient map[fsm.Change]*line
}

type line struct {
	where   fsm.Change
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

func (l *lines) at(where fsm.Change) *line {
	if l.byTopic == nil {
		l.byTopic, l.byClient = make(map[uint64]map[uint64]*line), make(map[fsm.Change]*line)
	}
	if where.Client != "" {
		if l.byClient[where] == nil {
			l.byClient[where] = &line{where: where}
		}
		return l.byClient[where]
	}
	if l.byTopic[where.Topic] == nil {
		l.byTopic[where.Topic] = make(map[uint64]*line)
	}
	if l.byTopic[where.Topic][where.Group] == nil {
		l.byTopic[where.Topic][where.Group] = &line{where: where}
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
	} else if line.reserved == 0 && line.where.Client != "" {
		delete(l.byClient, line.where)
	} else if groups := l.byTopic[line.where.Topic]; line.reserved == 0 {
		if delete(groups, line.where.Group); len(groups) == 0 {
			delete(l.byTopic, line.where.Topic)
		}
	}
}

// reserve decides whether a poll should propose, and returns nil if not. A poll
// on its last look does not defer to others, which may take less than they can.
func (l *lines) reserve(prospect fsm.Prospect, messages uint64, lastLook bool) (release func()) {
	if prospect.Where == (fsm.Change{}) || prospect.Repeat {
		return func() {}
	}
	if prospect.Ready == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	line := l.at(prospect.Where)
	if prospect.Ready <= line.reserved && !lastLook {
		return nil
	}
	return l.setAside(line, messages)
}

// claim is reserve for a lease command that is under way already.
func (l *lines) claim(where fsm.Change, messages uint64) (release func()) {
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
func (l *lines) stand(p *place, where fsm.Change) (joined, first bool) {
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
		case change.Client != "":
			if line := l.byClient[change]; line != nil {
				l.moveOn(line)
			}
		case change.Topic == 0:
			for _, line := range l.byClient {
				l.moveOn(line)
			}
			for _, groups := range l.byTopic {
				l.wakeAll(groups)
			}
		case change.Group == 0:
			l.wakeAll(l.byTopic[change.Topic])
		case l.byTopic[change.Topic][change.Group] != nil:
			l.moveOn(l.byTopic[change.Topic][change.Group])
		}
	}
}

func (l *lines) wakeAll(groups map[uint64]*line) {
	for _, line := range groups {
		l.moveOn(line)
	}
}
