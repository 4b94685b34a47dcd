// Package throttle has a rate-limited logger, for what may go wrong several times a second.
package throttle

import (
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// Logger writes each message once a minute, and its repeats at debug level. It also lowers
// every line by one level, because what hashicorp/raft calls an error is routine, such as
// a peer that is down. Logger is safe for concurrent use.
func Logger(parent hclog.Logger) hclog.Logger { return &logger{Logger: parent} }

type logger struct {
	hclog.Logger
	// limiters has a *rate.Sometimes for each message, of which there is a fixed set.
	limiters sync.Map
}

func (l *logger) Info(message string, args ...any)  { l.Debug(message, args...) }
func (l *logger) Warn(message string, args ...any)  { l.limit(hclog.Info, message, args) }
func (l *logger) Error(message string, args ...any) { l.limit(hclog.Warn, message, args) }

func (l *logger) limit(level hclog.Level, message string, args []any) {
	limiter, _ := l.limiters.LoadOrStore(message, &rate.Sometimes{Interval: time.Minute})
	chosen := hclog.Debug
	limiter.(*rate.Sometimes).Do(func() { chosen = level })
	l.Log(chosen, message, args...)
}
