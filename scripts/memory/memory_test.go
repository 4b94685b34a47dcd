//go:build memory && linux

// Package memory_test floods real nodes, and watches their memory. Run it with
// `make test-memory`. It needs root, for cgroups.
package memory_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

var (
	binary      = flag.String("ferry", "../../bin/ferry", "the binary to test")
	minDuration = flag.Duration("lasting", 3*time.Second, "the least time that each load lasts")
)

const maxPeakBytes = 512 << 20

// A flood is one run of a load, which lasts as long as its context.
type flood struct {
	sync.WaitGroup
	t      *testing.T
	ctx    context.Context
	target *launch.Node

	// served counts the sends that were stored, and the receives whose reply has begun.
	served, refused atomic.Int64
}

type load struct {
	name string
	// The load ends once answers calls have been served or refused, and served of them have been served.
	answers, served int64
	run             func(*flood)
}

var loads = []load{
	{"40 connections with 50 sends of 1 MiB", 2000, 1, func(f *flood) {
		for range 40 {
			sender := f.dial(slowConn{})
			for range 50 {
				f.Go(func() { f.send(sender, 1<<20) })
			}
		}
	}},
	{"200 slow sends of 4 MB", 1, 0, func(f *flood) {
		for range 200 {
			sender := f.dial(slowConn{writes: 3_700_000})
			f.Go(func() { f.send(sender, 4_000_000) })
		}
	}},
	{"200 consumers that stop reading", 4, 4, func(f *flood) {
		for i := range 200 {
			// Half stall by flow control, and half by not reading their socket.
			slow, window := slowConn{}, int32(64<<10)
			if i%2 == 1 {
				slow, window = slowConn{reads: 64 << 10}, 16<<20
			}
			consumer := f.dial(slow, grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
			f.Go(func() {
				stream, err := consumer.receive(f.ctx, "backlog", fmt.Sprint("stalled", i))
				if err != nil {
					if f.ctx.Err() == nil {
						f.t.Errorf("a receive: %v", err)
					}
				} else if first, _ := stream.Recv(); first.GetStatus().GetCode() == rmqpb.Code_OK {
					f.served.Add(1)
				}
			})
		}
	}},
	{"64 senders of 4 MiB", 64, 64, func(f *flood) {
		for range 64 {
			sender := f.dial(slowConn{})
			f.Go(func() {
				for f.ctx.Err() == nil {
					f.send(sender, limits.BodyBytes)
				}
			})
		}
	}},
}

func (f *flood) dial(slow slowConn, options ...grpc.DialOption) client {
	return dial(f.ctx, f.t, f.target, slow, options...)
}

func (f *flood) send(sender client, bytes int) {
	switch reply, err := sender.send(f.ctx, "flood", bytes); {
	case reply.GetCode() == rmqpb.Code_OK:
		f.served.Add(1)
	case reply.GetCode() == rmqpb.Code_TOO_MANY_REQUESTS || fault.CodeOf(grpcx.FaultIn(status.Convert(err))) == apipb.Code_OVERLOADED:
		f.refused.Add(1)
		time.Sleep(10 * time.Millisecond)
	case f.ctx.Err() == nil:
		f.t.Errorf("a send was neither stored nor told to slow down: %v %v", reply, err)
		<-f.ctx.Done()
	}
}

func TestFloodsStayWithinTheBudget(t *testing.T) {
	for _, setup := range []struct {
		name string
		// The first node leads, and the load goes to the target.
		nodes, target int
		limit         int64
		args          []string
	}{
		{"one node", 1, 0, 0, []string{"serve"}},
		{"a leader", 3, 0, 0, []string{"serve"}},
		{"a follower", 3, 1, 0, []string{"serve"}},
		{"one node in 256 MiB", 1, 0, maxPeakBytes, []string{"serve", "--memory", "256MiB"}},
		{"a leader in 256 MiB", 3, 0, maxPeakBytes, []string{"serve", "--memory", "256MiB"}},
		{"a follower in 256 MiB", 3, 1, maxPeakBytes, []string{"serve", "--memory", "256MiB"}},
		{"three in one process in 256 MiB", 1, 0, maxPeakBytes, []string{"dev", "--nodes", "3", "--memory", "256MiB"}},
	} {
		t.Run(setup.name, func(t *testing.T) {
			nodes := start(t, setup.nodes, setup.limit, setup.args[0], setup.args[1:]...)
			var smallSenders []client
			for i, n := range nodes {
				smallSenders = append(smallSenders, dial(t.Context(), t, n, slowConn{}))
				launchtest.Eventually(t, nodes, func() error { return smallSenders[i].mustSend(t.Context(), "small", 100) })
			}
			for range 4 {
				must(t, smallSenders[0].mustSend(t.Context(), "backlog", 1_000_000))
			}
			for _, load := range loads {
				t.Run(load.name, func(t *testing.T) { checkUnderLoad(t, nodes, nodes[setup.target], smallSenders, load) })
			}
			if !t.Failed() {
				expectRecovery(t, nodes, smallSenders[setup.target])
			}
		})
	}
}

// checkUnderLoad runs a load, and checks the nodes' peak memory and that small sends through each node still
// succeed.
func checkUnderLoad(t *testing.T, nodes []*launch.Node, target *launch.Node, smallSenders []client, load load) {
	for _, n := range nodes {
		must(t, resetPeak(n))
	}
	ctx, stop := context.WithTimeout(t.Context(), *minDuration+launchtest.Timeout)
	defer stop()
	f, anonymous := &flood{t: t, ctx: ctx, target: target}, make([]int64, len(nodes))
	f.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			for i, n := range nodes {
				anonymous[i] = max(anonymous[i], procStatus(n, "RssAnon"))
			}
		}
	})
	load.run(f)
	var small int
	var slowest time.Duration
	for end := time.Now().Add(*minDuration); time.Now().Before(end) || f.served.Load() < load.served || f.served.Load()+f.refused.Load() < load.answers; {
		time.Sleep(5 * time.Millisecond)
		began := time.Now()
		if err := smallSenders[small%len(smallSenders)].mustSend(ctx, "small", 100); err != nil {
			t.Errorf("a small send failed, or the load never ended: %v", err)
			break
		}
		small, slowest = small+1, max(slowest, time.Since(began))
	}
	stop()
	f.Wait()
	report := fmt.Sprintf("%d served, %d refused; %d small sends, the slowest in %s; peak MiB, resident and anonymous:",
		f.served.Load(), f.refused.Load(), small, slowest.Round(time.Millisecond))
	for i, n := range nodes {
		peak := procStatus(n, "VmHWM")
		report += fmt.Sprintf(" %s %d, %d", n.Name, peak>>20, anonymous[i]>>20)
		if !n.Running() {
			t.Errorf("%s has died", n.Name)
		} else if peak >= maxPeakBytes {
			t.Errorf("%s took %d MiB", n.Name, peak>>20)
		}
	}
	t.Log(report)
}

// expectRecovery checks that the floods have released their memory, and that large calls work again.
func expectRecovery(t *testing.T, nodes []*launch.Node, smallSender client) {
	must(t, smallSender.mustSend(t.Context(), "large", limits.BodyBytes))
	stream, err := smallSender.receive(t.Context(), "large", "reader")
	received := 0
	for err == nil {
		var reply *rmqpb.ReceiveMessageResponse
		reply, err = stream.Recv()
		received += len(reply.GetMessage().GetBody())
	}
	if !errors.Is(err, io.EOF) || received != limits.BodyBytes {
		t.Errorf("received %d bytes, and then %v", received, err)
	}
	for _, n := range nodes {
		launchtest.Eventually(t, nodes, func() error { return expectMetric(t.Context(), n, "ferry_memory_in_flight_bytes", 0) })
	}
}

func expectMetric(ctx context.Context, n *launch.Node, name string, want float64) error {
	got, err := probe.Metric(ctx, n.HTTPAddress, name)
	if err == nil && got != want {
		err = fmt.Errorf("%s has %s %.0f, not %.0f", n.Name, name, got, want)
	}
	return err
}

func TestTheDefaultBudgetIsTheContainersLimit(t *testing.T) {
	const limit = 384 << 20
	n := start(t, 1, limit, "serve")[0]
	must(t, expectMetric(t.Context(), n, "ferry_memory_budget_bytes", limit))
	must(t, expectMetric(t.Context(), n, "go_gc_gomemlimit_bytes", limit*7/8))
}
