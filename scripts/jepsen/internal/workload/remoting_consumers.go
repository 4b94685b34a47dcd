package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/classic"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/classiccheck"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// dice is a random source that goroutines may share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func newDice(seed uint64, name string) *dice { return &dice{random: wire.Random(seed, name)} }

func (d *dice) intN(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) chance(percent int) bool { return d.intN(100) < percent }

// listener returns an application that fails some attempts, and each attempt at a poison message. A slow message
// holds back a concurrent consumer's commits, while later ones finish.
func (r *remoting) listener(name string, group classiccheck.Group) func(id string) (time.Duration, bool) {
	d := newDice(r.seed, name+" listener")
	return func(id string) (time.Duration, bool) {
		work := time.Duration(d.intN(20)) * time.Millisecond
		if !group.Orderly && d.chance(10) {
			work *= 75
		}
		poison := strings.HasSuffix(id, "7.0") && wire.Random(r.seed, "poison "+id).IntN(100) < 50 || strings.HasSuffix(id, "-3.0")
		return work, !poison && !d.chance(10)
	}
}

// member is a place in a group, which one classic consumer after another fills.
type member struct {
	group classiccheck.Group
	// last may be read once Run has returned.
	last *classic.Consumer
}

func (r *remoting) startConsumers(ctx context.Context) {
	var alive context.Context
	alive, r.stopConsumers = context.WithCancel(context.WithoutCancel(ctx))
	for _, group := range r.spec.Groups {
		role := strings.TrimPrefix(group.Name, r.Topic+"-")
		for i := range 2 {
			m := &member{group: group}
			r.members = append(r.members, m)
			r.tasks.Go(func() { r.comeAndGo(ctx, m, r.process(role, i), i) })
		}
		if group.Mixed {
			r.consuming.Go(func() { r.consumeByGRPC(alive, r.process(role+"-grpc", 0), group) })
		}
	}
}

// comeAndGo runs consumers that leave and crash by turns, and returns with one running once ctx ends.
func (r *remoting) comeAndGo(ctx context.Context, m *member, a process, turn int) {
	config := classic.ConsumerConfig{
		Group: m.group.Name, Topic: m.group.Topic, Orderly: m.group.Orderly, MaxReconsume: remotingRetries,
		Listener: r.listener(a.name, m.group), Assignments: &r.assignments,
	}
	if m.group.Mixed {
		// The group starts on gRPC, as when a team moves its consumers.
		sleep(ctx, time.Second)
	}
	id := a.name
	for longest := 3 * time.Second; ; turn, longest = turn+1, 12*time.Second {
		config.AwaitCommits = turn%3 != 2
		m.last = classic.NewConsumer(r.clients, id, config)
		if !sleep(ctx, a.between(2*time.Second, longest)) {
			return
		}
		if a.chance(30) && turn > 1 {
			// It comes back with offsets and locks from before the broker dropped it.
			away := a.between(time.Second, 6*time.Second)
			if m.last.CutOff(away); !sleep(ctx, away+3*time.Second) {
				return
			}
		}
		crashes := turn%2 == 1
		if crashes {
			m.last.Crash()
		} else {
			m.last.Leave()
		}
		// A crashed orderly consumer mostly keeps its id, as with a fixed instance name. Otherwise its queues
		// stand still until its locks expire.
		if !crashes || !m.group.Orderly || turn > 1 && a.chance(20) {
			r.leaveLater(ctx, a, id, m.group)
			id = fmt.Sprintf("%s-%d", a.name, turn)
		}
		sleep(ctx, a.between(0, 2*time.Second))
	}
}

// leaveLater cleans up after a consumer that has ended. The broker would too, but each new leader starts its wait
// afresh, so under frequent faults the group's queues would stand still. Some are left for long enough to expire.
func (r *remoting) leaveLater(ctx context.Context, a process, id string, group classiccheck.Group) {
	delay := 5 * time.Second
	if a.chance(10) {
		delay = call.LockTrust + 10*time.Second
	}
	leave := func(context.Context) bool { return classic.LeaveFor(r.clients, id, group.Name, group.Topic) }
	r.tasks.Go(func() {
		for ; sleep(ctx, delay); delay = time.Second {
			if leave(ctx) {
				return
			}
		}
		r.retryLater(leave)
	})
}

func (r *remoting) consumeByGRPC(ctx context.Context, a process, group classiccheck.Group) {
	listener, recorder := r.listener(a.name, group), r.clients.Recorder
	a.pace(ctx, 150*time.Millisecond, func() {
		from := call.Receive{Topic: group.Topic, Group: group.Name, Invisible: longestLease}
		deliveries, _ := a.Receive(ctx, from, 4)
		for _, delivery := range deliveries {
			placed := call.Placed{Message: delivery.Message, Topic: group.Topic, TopicOffset: call.TopicOffset(delivery.Shard, delivery.Offset)}
			op := recorder.Invoke(r.Workload, a.name, "handle", call.Handle{Group: group.Name, Message: placed, GRPC: true})
			if _, success := listener(delivery.ID); success {
				recorder.Complete(op, history.OK, nil, nil)
				a.Ack(ctx, from, []call.Delivery{delivery})
			} else {
				recorder.Complete(op, history.Failed, nil, nil)
				a.Extend(ctx, from, delivery, pushBackoff)
			}
		}
	})
}

// finishGroups waits for the backlogs to empty. It gives up the locks that consumers have forgotten, since
// waiting for those to expire would add a minute to a run.
func (r *remoting) finishGroups(ctx context.Context, a process) (err error) {
	for _, group := range r.spec.Groups {
		var unlocked time.Time
		err = errors.Join(err, until(ctx, "the consumers of "+group.Name+" to finish", func() bool {
			if group.Orderly && time.Since(unlocked) > time.Second {
				unlocked = time.Now()
				r.unlockUnused(group)
			}
			return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: group.Topic, Group: group.Name})
		}))
	}
	return err
}

func (r *remoting) unlockUnused(group classiccheck.Group) {
	for _, m := range r.members {
		if m.group == group {
			m.last.UnlockUnused()
		}
	}
}
