//go:build fulldisk && linux

package fulldisk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func onEachFileSystem(t *testing.T, test func(*testing.T, *testCluster)) {
	for _, kind := range []string{"tmpfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			r := newTestCluster(t, kind)
			test(t, r)
			r.awaitSameState()
		})
	}
}

func (r *testCluster) awaitSends() {
	r.t.Helper()
	r.eventually(func() error { return r.send("resumed", r.batch(100, 1<<10)) })
}

func (r *testCluster) expectRefusal() {
	r.t.Helper()
	if err := r.send("refused", r.batch(1, 1)); fault.CodeOf(err) != apipb.Code_DISK_FULL {
		r.t.Fatalf("a send gave %v, want DISK_FULL", err)
	}
}

func TestSendsStopAtTheWatermarkUntilATopicIsDeleted(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, r *testCluster) {
		// A checkpoint frees some of the Raft log, and sends then resume. So measure the volumes only once
		// sends stay refused.
		accepted := 0
		for more := 1; more > 0; accepted += more {
			more = r.flood("bulk", 16, 500)
			r.awaitSameState()
			if more == 0 {
				more = r.flood("bulk", 1, 500)
			}
		}
		below := 0
		for _, n := range r.nodes {
			used := n.usedPercent(t)
			t.Logf("%d messages left %s %.1f%% full", accepted, n.Name, used)
			if used < 78 {
				t.Errorf("sends stopped with %s only %.1f%% full", n.Name, used)
			}
			if used <= 90 {
				below++
			}
		}
		if below < 2 {
			t.Error("a majority overran the watermark")
		}
		// A delete needs disk space too, and only the reserve is left.
		r.fill(r.nodes...)
		_, err := r.DeleteTopic(r.ctx, &apipb.Name{Name: "bulk"})
		must(t, err)
		r.awaitSends()
	})
}

func TestEveryVolumeIsFilledUnderLoad(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, r *testCluster) {
		_, err := r.CreateGroup(r.ctx, &apipb.GroupRequest{Name: "once", Config: &apipb.GroupConfig{MaxAttempts: new(uint32(1))}})
		must(t, err)
		must(t, r.send("poison", r.batch(100, 64<<10)))
		for range 10 {
			timers := r.batch(1000, 100)
			for _, timer := range timers {
				timer.DelayMs = new(int64(1000))
			}
			must(t, r.send("timers", timers))
			r.run("timer", "pause", "timers")
		}
		flooded := make(chan int)
		go func() { flooded <- r.flood("bulk", 8, 100) }()
		r.fill(r.nodes...)
		accepted := <-flooded

		// Fill again, to take what the nodes have freed since.
		r.fill(r.nodes...)
		r.expectRefusal()
		r.awaitReady()
		r.run("timer", "resume", "timers")
		r.consume("timers", 10_000)
		r.fill(r.nodes...)
		r.eventually(func() error {
			_, err := r.Receive(r.ctx, &apipb.ReceiveRequest{Topic: "poison", Group: "once", MaxMessages: 100, InvisibleMs: 100})
			must(t, err)
			group, err := r.DescribeGroup(r.ctx, &apipb.Name{Name: "once"})
			if err == nil && group.DeadLetters != 100 {
				err = fmt.Errorf("%d of 100 dead letters", group.DeadLetters)
			}
			return err
		})

		for i, n := range r.nodes {
			n.Stop([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL}[i])
		}
		r.fill(r.nodes...)
		for _, n := range r.nodes {
			must(t, n.Start())
		}
		r.awaitReady()
		r.expectRefusal()
		r.consume("bulk", accepted)
		for _, n := range r.nodes {
			reserve, err := os.Stat(filepath.Join(n.Data, "reserve"))
			must(t, err)
			t.Logf("%s has %d KiB of its reserve left", n.Name, reserve.Size()>>10)
		}

		// A little room, and then a burst that would fill it many times over.
		for _, n := range r.nodes {
			n.free(t, 72<<20)
		}
		r.awaitSends()
		r.consume("burst", r.flood("burst", 16, 500))
		for _, n := range r.nodes {
			n.free(t, volumeBytes)
		}
		r.awaitSends()
	})
}

func TestTheLeadersVolumeIsFilled(t *testing.T) {
	onEachFileSystem(t, func(t *testing.T, r *testCluster) {
		const batches, batchSize = 240, 250
		full := r.leader()
		for i := range batches {
			if i == 10 {
				r.fill(full)
			}
			must(t, r.send("bulk", r.batch(batchSize, 1<<10)))
		}
		r.eventually(func() error {
			if logged := strings.Count(full.Log(), "is out of disk space"); logged != 1 || r.leader() == full {
				return fmt.Errorf("%s has said %d times that it is out of space, and %s leads", full.Name, logged, r.leader().Name)
			}
			return nil
		})

		full.Stop(syscall.SIGKILL)
		r.fill(full)
		must(t, full.Start())
		r.consume("bulk", batches*batchSize)
		r.eventually(func() error {
			status, err := r.ClusterStatus(r.ctx, &apipb.Empty{})
			for _, listed := range status.GetNodes() {
				if listed.Role == apipb.Role_ROLE_DOWN {
					return fmt.Errorf("%s is down", listed.Member.Name)
				}
			}
			return err
		})
		full.free(t, volumeBytes)
	})
}

// Another program that keeps writing can take each part of the reserve that the node releases. Truncating the
// reserve simulates that.
func TestANodeWithNoReserveLeftWaits(t *testing.T) {
	r := newTestCluster(t, "tmpfs")
	full := r.leader()
	must(t, r.send("bulk", r.batch(10, 1<<10)))
	r.fill(full)
	must(t, full.Signal(syscall.SIGSTOP))
	must(t, os.Truncate(filepath.Join(full.Data, "reserve"), 0))
	r.fill(full)
	must(t, full.Signal(syscall.SIGCONT))
	r.eventually(func() error {
		r.fill(full)
		if strings.Contains(full.Log(), "waiting for room") {
			return nil
		}
		return errors.Join(errors.New("no write has had to wait"), r.send("bulk", r.batch(250, 1<<10)))
	})
	time.Sleep(time.Second)
	r.awaitSends()
	full.free(t, volumeBytes)
	r.awaitSameState()
}

func TestANodeIsRepairedOnAFullVolume(t *testing.T) {
	r := newTestCluster(t, "tmpfs")
	must(t, r.send("kept", r.batch(100, 1<<10)))
	r.awaitSameState()
	n := r.nodes[2]
	n.Stop(syscall.SIGTERM)
	segments, _ := filepath.Glob(filepath.Join(n.Data, "shard-0", "state", "commitlog", "*.seg"))
	file, err := os.OpenFile(segments[0], os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("wrong"), 100)
	must(t, errors.Join(err, file.Close()))
	r.fill(n)
	must(t, n.Start())
	r.awaitSameState()
	if !strings.Contains(n.Log(), "by=fetch") {
		t.Fatal("the node did not fetch its segment")
	}
}
