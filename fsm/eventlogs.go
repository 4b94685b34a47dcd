package fsm

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/fsm/state"
)

// logLines is how many events of one kind are logged in a period.
const logLines = 10

// eventLogs buffers apply's warnings about topics and groups, and logs a few at a time.
// There may be thousands, and their metrics count every one.
type eventLogs struct {
	logger hclog.Logger

	forgottenFilters, silentClients eventLog
	// unread sums, for each topic and group, the messages that retention deleted unread.
	unread    map[[2]string]uint64
	unreadLog rate.Sometimes
}

func newEventLogs(logger hclog.Logger) *eventLogs {
	e := &eventLogs{logger: logger, unread: make(map[[2]string]uint64)}
	for _, limit := range []*rate.Sometimes{&e.forgottenFilters.limit, &e.silentClients.limit, &e.unreadLog} {
		limit.Interval = state.LogPeriod
	}
	return e
}

// flush logs each kind of event whose period is over.
func (e *eventLogs) flush() {
	if len(e.unread) > 0 {
		e.unreadLog.Do(e.logUnread)
	}
	e.forgottenFilters.flush(e.logger, "a group has forgotten a filter, and passes over what only that matched")
	e.silentClients.flush(e.logger, "a broadcast client was silent for too long, and has lost its place")
}

// logUnread names the pairs that lost the most.
func (e *eventLogs) logUnread() {
	var worst eventLog
	for _, pair := range slices.SortedFunc(maps.Keys(e.unread), func(a, b [2]string) int { return cmp.Compare(e.unread[b], e.unread[a]) }) {
		worst.add(func() []any { return []any{"topic", pair[0], "group", pair[1], "count", e.unread[pair]} })
	}
	worst.write(e.logger, "retention took unread messages")
	e.unread = make(map[[2]string]uint64)
}

// eventLog keeps the first few events of a period.
type eventLog struct {
	lines   [][]any
	omitted int
	limit   rate.Sometimes
}

func (e *eventLog) add(fields func() []any) {
	if len(e.lines) == logLines {
		e.omitted++
	} else {
		e.lines = append(e.lines, fields())
	}
}

func (e *eventLog) flush(logger hclog.Logger, message string) {
	if len(e.lines) > 0 {
		e.limit.Do(func() { e.write(logger, message) })
	}
}

func (e *eventLog) write(logger hclog.Logger, message string) {
	for _, fields := range e.lines {
		logger.Warn(message, fields...)
	}
	if e.omitted > 0 {
		logger.Warn(message, "others", e.omitted)
	}
	e.lines, e.omitted = nil, 0
}
