package server_test

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// clockRig is three nodes whose wall clocks a test can set wrong.
type clockRig struct {
	*nodetest.Cluster
	t      *testing.T
	errors map[string]*atomic.Int64
	rounds int
}

func newClockRig(t *testing.T) *clockRig {
	r := &clockRig{t: t, errors: map[string]*atomic.Int64{"n1": {}, "n2": {}, "n3": {}}}
	r.Cluster = nodetest.Start(t, 3, func(name string, tuning *cluster.Tuning) {
		right := tuning.Clock
		tuning.Clock = func() time.Time { return right().Add(time.Duration(r.errors[name].Load())) }
	})
	return r
}

func (r *clockRig) setWrong(n *nodetest.Node, by time.Duration) { r.errors[n.Name].Store(int64(by)) }

// fireOnTime checks timers that are due on and beside the boundaries of a second,
// which are those of a sweep and of the wheel's reach too.
func (r *clockRig) fireOnTime() {
	r.t.Helper()
	r.rounds++
	topic, leader := fmt.Sprintf("edges%d", r.rounds), r.Leader()
	second := r.Now().Truncate(time.Second).Add(time.Second).UnixMilli()
	messages := nodetest.Messages("edge", 15)
	for i, message := range messages {
		message.DueMs = new(second + int64(i/3)*250 + int64(i%3) - 1)
	}
	leader.Send(topic, messages...)
	fired := map[string]bool{}
	r.Eventually(func() error {
		deliveries := leader.Receive(&apipb.ReceiveRequest{Topic: topic, Group: "g", MaxMessages: 100, InvisibleMs: 12 * time.Hour.Milliseconds(), WaitMs: 100})
		arrived := r.Now().UnixMilli()
		for _, delivery := range deliveries {
			id, due := delivery.Message.Id, delivery.Message.GetDueMs()
			if fired[id] || arrived < due || delivery.VisibleMs < due {
				r.t.Fatalf("%s, due at %d, fired at %d and arrived at %d (seen before: %t)", id, due, delivery.VisibleMs, arrived, fired[id])
			}
			fired[id] = true
		}
		if len(fired) < len(messages) {
			return fmt.Errorf("%d of %d timers have fired", len(fired), len(messages))
		}
		return nil
	})
}

// holdFor starts a timer and a lease of half an hour, which a clock that is wrong by
// an hour would end.
func (r *clockRig) holdFor(topic string) {
	leader, messages := r.Leader(), nodetest.Messages(topic, 2)
	messages[1].DelayMs = new(30 * time.Minute.Milliseconds())
	leader.Send(topic, messages...)
	leader.Take(topic, "g", 1, 30*time.Minute)
}

func (r *clockRig) expectHeld(topic string) {
	r.t.Helper()
	leader := r.Leader()
	got := leader.Receive(&apipb.ReceiveRequest{Topic: topic, Group: "g", MaxMessages: 2, InvisibleMs: 1000})
	if pending := leader.Topic(topic).TimersPending; len(got) > 0 || pending != 1 {
		r.t.Fatalf("%s has %d timers pending, and handed out %v", topic, pending, nodetest.Bodies(got))
	}
}

func (r *clockRig) expectALeaseToRunOut() {
	r.t.Helper()
	const length = 300 * time.Millisecond
	r.rounds++
	topic, leader := fmt.Sprintf("brief%d", r.rounds), r.Leader()
	leader.Send(topic, nodetest.Messages("brief", 1)...)
	before := time.Now()
	leader.Take(topic, "g", 1, length)
	again := leader.Take(topic, "g", 1, 12*time.Hour)
	if lasted := time.Since(before); again[0].Attempt != 2 || lasted < length-time.Millisecond {
		r.t.Fatalf("a lease of %s led to attempt %d after %s", length, again[0].Attempt, lasted)
	}
}

func (r *clockRig) expectSkew(wrong *nodetest.Node, by time.Duration) {
	r.t.Helper()
	r.Eventually(func() error {
		for _, n := range r.Reachable() {
			want := map[bool]time.Duration{true: by}[n == wrong]
			if got := n.Metric("ferry_clock_skew_seconds"); math.Abs(got-want.Seconds()) > 60 {
				return fmt.Errorf("the gauge on %s shows a skew of %v s, not %s", n.Name, got, want)
			}
			status, err := n.Admin().ClusterStatus(r.Context(), &apipb.Empty{})
			if err != nil {
				return err
			}
			for _, listed := range status.Nodes {
				want := map[bool]time.Duration{true: by}[listed.Member.Name == wrong.Name]
				if got := time.Duration(listed.ClockSkewMs) * time.Millisecond; (got - want).Abs() > time.Minute {
					return fmt.Errorf("%s gives %s a skew of %s, not %s", n.Name, listed.Member.Name, got, want)
				}
			}
		}
		return nil
	})
}

func TestLongOneWrongClockHarmsNoTimerOrLease(t *testing.T) {
	// Each leaves n1 leading, with a wrong clock.
	ways := map[string]func(r *clockRig, by time.Duration){
		"elected": func(r *clockRig, by time.Duration) {
			r.Elect(r.Nodes[1])
			r.setWrong(r.Nodes[0], by)
			r.Elect(r.Nodes[0])
		},
		"steps as it leads": func(r *clockRig, by time.Duration) {
			r.Elect(r.Nodes[0])
			r.setWrong(r.Nodes[0], by)
		},
		// A restart makes n1 forget the clock of the node that is down.
		"elected with a node down": func(r *clockRig, by time.Duration) {
			r.Elect(r.Nodes[1])
			r.Nodes[2].Stop()
			r.Nodes[0].Stop()
			r.setWrong(r.Nodes[0], by)
			r.Nodes[0].Start()
			r.Elect(r.Nodes[0])
		},
		"steps with a node down": func(r *clockRig, by time.Duration) {
			r.Nodes[2].Stop()
			r.Nodes[0].Stop()
			r.Nodes[0].Start()
			r.Elect(r.Nodes[0])
			r.setWrong(r.Nodes[0], by)
		},
	}
	for name, goWrong := range ways {
		for _, by := range []time.Duration{time.Hour, -time.Hour} {
			t.Run(fmt.Sprintf("%s by %s", name, by), func(t *testing.T) {
				t.Parallel()
				r := newClockRig(t)
				wrong := r.Nodes[0]
				r.holdFor("before")
				goWrong(r, by)
				r.holdFor("during")
				r.fireOnTime()
				r.expectALeaseToRunOut()
				r.expectHeld("before")
				r.expectSkew(wrong, by)
				if said := r.Logged("n1: this node's clock is wrong"); len(said) != 1 {
					t.Fatalf("the warnings were %q, want one", said)
				}

				r.setWrong(wrong, 0)
				r.expectSkew(wrong, 0)
				r.expectALeaseToRunOut()
				r.expectHeld("before")
				r.expectHeld("during")
				r.Verify()
			})
		}
	}
}

func TestLongAStepBackOfEveryClockRefiresNothingAndFreezesNoLease(t *testing.T) {
	t.Parallel()
	r := newClockRig(t)
	r.fireOnTime()
	stepTo := func(by time.Duration) {
		for _, n := range r.Nodes {
			r.setWrong(n, by)
		}
		r.Eventually(func() error {
			if off := time.UnixMilli(r.Leader().Running.Cluster().Now()).Sub(r.Now()); (off - by).Abs() > time.Minute {
				return fmt.Errorf("cluster time is off by %s, not %s", off, by)
			}
			return nil
		})
	}
	stepTo(-time.Hour)
	r.expectALeaseToRunOut()
	r.Elect(r.Follower())
	stepTo(0)
	r.fireOnTime()
	if topic := r.Leader().Topic("edges1"); topic.NextOffset != 15 || topic.TimersPending != 0 {
		t.Fatalf("15 timers made %d messages, and %d are pending", topic.NextOffset, topic.TimersPending)
	}
	r.Verify()
}
