package logs

import (
	"slices"

	"github.com/hashicorp/go-hclog"
)

// WithWhen returns a logger that adds fields to each line that is written while applies is true.
func WithWhen(parent hclog.Logger, applies func() bool, fields ...any) hclog.Logger {
	return conditional{parent, applies, fields}
}

type conditional struct {
	hclog.Logger
	applies func() bool
	fields  []any
}

func (c conditional) Trace(message string, args ...any) { c.Log(hclog.Trace, message, args...) }
func (c conditional) Debug(message string, args ...any) { c.Log(hclog.Debug, message, args...) }
func (c conditional) Info(message string, args ...any)  { c.Log(hclog.Info, message, args...) }
func (c conditional) Warn(message string, args ...any)  { c.Log(hclog.Warn, message, args...) }
func (c conditional) Error(message string, args ...any) { c.Log(hclog.Error, message, args...) }

func (c conditional) Log(level hclog.Level, message string, args ...any) {
	if c.applies() {
		args = slices.Concat(c.fields, args)
	}
	c.Logger.Log(level, message, args...)
}

func (c conditional) Named(name string) hclog.Logger {
	return conditional{c.Logger.Named(name), c.applies, c.fields}
}

func (c conditional) ResetNamed(name string) hclog.Logger {
	return conditional{c.Logger.ResetNamed(name), c.applies, c.fields}
}

func (c conditional) With(args ...any) hclog.Logger {
	return conditional{c.Logger.With(args...), c.applies, c.fields}
}
