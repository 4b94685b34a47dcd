package fsm

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
)

// What apply has to say about topics and groups is gathered, and logged a few lines
// at a time. There may be thousands of them, and their metrics count every one.
const (
	logPeriod = 5 * time.Second
	logLines  = 10
)

// eventLog keeps the first few events of a period.
type eventLog struct {
	lines    [][]any
	omitted  int
	loggedAt time.Time
}

func (e *eventLog) note(fields func() []any) {
	if len(e.lines) == logLines {
		e.omitted++
	} else {
		e.lines = append(e.lines, fields())
	}
}

func (e *eventLog) report(logger hclog.Logger, message string) {
	if len(e.lines) == 0 || time.Since(e.loggedAt) < logPeriod {
		return
	}
	for _, fields := range e.lines {
		logger.Warn(message, fields...)
	}
	if e.omitted > 0 {
		logger.Warn(message, "others", e.omitted)
	}
	*e = eventLog{loggedAt: time.Now()}
}

// unreadLog sums up, for each topic and group, what retention takes unread.
type unreadLog struct {
	counts map[[2]string]uint64
	events eventLog
}

func (u *unreadLog) note(topic, group string, count uint64) {
	if u.counts == nil {
		u.counts = make(map[[2]string]uint64)
	}
	u.counts[[2]string{topic, group}] += count
}

// report names the pairs that lost the most.
func (u *unreadLog) report(logger hclog.Logger) {
	if time.Since(u.events.loggedAt) < logPeriod {
		return
	}
	for _, pair := range slices.SortedFunc(maps.Keys(u.counts), func(a, b [2]string) int { return cmp.Compare(u.counts[b], u.counts[a]) }) {
		u.events.note(func() []any { return []any{"topic", pair[0], "group", pair[1], "count", u.counts[pair]} })
	}
	u.counts = nil
	u.events.report(logger, "retention took unread messages")
}
