// Package history records a run's operations, the nemesis's faults and the checkers' anomalies. A Recorder is
// safe for concurrent use.
package history

import (
	"slices"
	"sync"
	"time"
)

// Outcome is how an operation completed. The three values are Jepsen's :ok, :fail and :info.
type Outcome string

const (
	// OK calls took effect.
	OK Outcome = "ok"
	// Failed calls definitely did not take effect.
	Failed Outcome = "failed"
	// Unknown calls are indeterminate: they may have taken effect, or may do so later. A call is Unknown until
	// it completes.
	Unknown Outcome = "unknown"
)

// Op is one operation: a call's invocation and its completion.
type Op struct {
	ID       int    `json:"id"`
	Workload string `json:"workload"`
	Client   string `json:"client"`
	// Call is its kind, such as "send" or "ack".
	Call      string    `json:"call"`
	Invoked   time.Time `json:"invoked"`
	Completed time.Time `json:"completed,omitzero"`
	Outcome   Outcome   `json:"outcome"`
	Error     string    `json:"error,omitempty"`
	// Request and Reply are the workload's own types.
	Request any `json:"request,omitempty"`
	Reply   any `json:"reply,omitempty"`
}

// Anomaly is a violated guarantee, with the fewest operations that show it.
type Anomaly struct {
	Check    string `json:"check"`
	Message  string `json:"message"`
	Evidence []Op   `json:"evidence,omitempty"`
}

// Span is the interval in which one fault was active.
type Span struct {
	Fault  string    `json:"fault"`
	Detail string    `json:"detail"`
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	// Effect is the evidence that the fault took effect. It is empty if there was none.
	Effect string `json:"effect"`
}

// Recorder collects a run's calls.
type Recorder struct {
	mu  sync.Mutex
	ops []Op
}

// Invoke records a call that is about to be made, and returns its id.
func (r *Recorder) Invoke(workload, client, call string, request any) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := len(r.ops)
	r.ops = append(r.ops, Op{ID: id, Workload: workload, Client: client, Call: call, Invoked: time.Now(), Outcome: Unknown, Request: request})
	return id
}

// Complete records how a call ended.
func (r *Recorder) Complete(id int, outcome Outcome, reply any, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	op := &r.ops[id]
	op.Completed, op.Outcome, op.Reply = time.Now(), outcome, reply
	if err != nil {
		op.Error = err.Error()
	}
}

// Ops returns every call so far, in the order of invocation.
func (r *Recorder) Ops() []Op {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ops)
}
