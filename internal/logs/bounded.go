// Package logs rate-limits a node's warnings and errors. Any of them may have a cause that
// recurs for each topic, message or call, and a log that fills its disk, or rotates its first
// lines away, hides the fault. Its loggers are safe for concurrent use.
package logs

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Lines is how many lines of one message are written in a Period.
const (
	Lines  = 30
	Period = time.Minute
)

// mostMessages is far more than the program has. Any beyond it share one allowance.
const mostMessages = 1000

// Bounded returns a logger that demotes a warning or an error to debug level once its message
// has been written Lines times in a Period. The last line before that says so, and the first
// line of the next period says how many were left out.
func Bounded(parent hclog.Logger) hclog.Logger {
	return bounded{parent, &allowances{byMessage: make(map[string]*allowance)}}
}

type bounded struct {
	hclog.Logger
	allowances *allowances
}

func (b bounded) Warn(message string, args ...any)  { b.Log(hclog.Warn, message, args...) }
func (b bounded) Error(message string, args ...any) { b.Log(hclog.Error, message, args...) }

func (b bounded) Log(level hclog.Level, message string, args ...any) {
	if level >= hclog.Warn {
		if remarks, allowed := b.allowances.take(message); allowed {
			args = slices.Concat(args, remarks)
		} else {
			level = hclog.Debug
		}
	}
	b.Logger.Log(level, message, args...)
}

func (b bounded) Named(name string) hclog.Logger { return bounded{b.Logger.Named(name), b.allowances} }
func (b bounded) With(args ...any) hclog.Logger  { return bounded{b.Logger.With(args...), b.allowances} }

func (b bounded) ResetNamed(name string) hclog.Logger {
	return bounded{b.Logger.ResetNamed(name), b.allowances}
}

type allowances struct {
	mu        sync.Mutex
	byMessage map[string]*allowance
}

type allowance struct {
	began time.Time
	asked int
}

// take returns the fields to add to a line, if it is to be written.
func (a *allowances) take(message string) (remarks []any, allowed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byMessage[message] == nil && len(a.byMessage) >= mostMessages {
		message = ""
	}
	own := a.byMessage[message]
	if own == nil || time.Since(own.began) >= Period {
		if own != nil && own.asked > Lines {
			remarks = []any{"repeats_left_out", own.asked - Lines}
		}
		own = &allowance{began: time.Now()}
		a.byMessage[message] = own
	}
	if own.asked++; own.asked == Lines {
		remarks = []any{"repeats_muted_for", (Period - time.Since(own.began)).Round(time.Second).String()}
	}
	return remarks, own.asked <= Lines
}
