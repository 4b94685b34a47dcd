package server_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// What each node is told of its volume. scripts/fulldisk fills real ones.
const (
	volumeBytes   = 1 << 30
	halfFull      = volumeBytes / 2
	overWatermark = volumeBytes * 95 / 100
	lastByte      = volumeBytes
	reserveSpent  = volumeBytes * 2
)

type diskRig struct {
	*nodetest.Cluster
	t    *testing.T
	used map[string]*atomic.Int64
	ids  atomic.Int64
}

func newDiskRig(t *testing.T, size int, tune ...func(string, *cluster.Tuning)) *diskRig {
	t.Parallel()
	r := &diskRig{t: t, used: map[string]*atomic.Int64{"n1": {}, "n2": {}, "n3": {}}}
	r.Cluster = nodetest.Start(t, size, append([]func(string, *cluster.Tuning){func(name string, tuning *cluster.Tuning) {
		tuning.DiskUsage = func() (used, available int64) {
			used = r.used[name].Load()
			return used, volumeBytes - used
		}
	}}, tune...)...)
	return r
}

func (r *diskRig) fill(used int64, nodes ...*nodetest.Node) {
	for _, n := range nodes {
		r.used[n.Name].Store(used)
	}
}

func (r *diskRig) trySend(via *nodetest.Node, bytes int) error {
	message := &apipb.Message{Id: fmt.Sprint(r.ids.Add(1)), Body: make([]byte, bytes)}
	_, err := via.Admin().Send(r.Context(), &apipb.SendRequest{Topic: "bulk", Messages: []*apipb.Message{message}})
	return err
}

func (r *diskRig) expectRefusal(says ...string) {
	r.t.Helper()
	r.AwaitMetric("ferry_sends_refused", 1)
	for _, n := range r.Reachable() {
		r.Eventually(func() error {
			err := r.trySend(n, 1)
			if fault.CodeOf(err) != apipb.Code_DISK_FULL {
				r.t.Fatalf("a send through %s gave %v, want DISK_FULL", n.Name, err)
			}
			for _, text := range says {
				if !strings.Contains(err.Error(), text) {
					return fmt.Errorf("the refusal %q lacks %q", err.Error(), text)
				}
			}
			return nil
		})
	}
}

func (r *diskRig) expectSendsToResume() {
	r.t.Helper()
	r.AwaitMetric("ferry_sends_refused", 0)
	r.Eventually(func() error { return r.trySend(r.Leader(), 1) })
}

func TestLongFullDisksStopSendsAndNothingElse(t *testing.T) {
	for name, used := range map[string]int64{"95.0%": overWatermark, "100.0%": lastByte} {
		t.Run(name, func(t *testing.T) {
			r := newDiskRig(t, 3)
			via := r.Follower()
			via.CreateGroup("once", &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
			timers := nodetest.Messages("timer", 2)
			for _, timer := range timers {
				timer.DelayMs = new(time.Hour.Milliseconds())
			}
			receipts := via.Send("timers", timers...)
			for _, topic := range []string{"plain", "poison", "old", "unwanted"} {
				via.Send(topic, nodetest.Messages(topic, 3)...)
			}

			r.fill(used, r.Nodes...)
			r.expectRefusal("n1 is "+name, "n2 is "+name, "n3 is "+name, "disk-watermark, which is 90%", "ferry cluster set")
			via.Ack("g", via.Take("plain", "g", 3, time.Hour)...)
			cancelled, err := via.Admin().CancelTimers(r.Context(), &apipb.CancelRequest{Topic: "timers", Handles: []string{receipts[0].Handle}})
			if err != nil || cancelled.Results[0].Fault != nil {
				t.Fatalf("cancel: %v, %v", cancelled, err)
			}
			if _, err := via.Admin().DeleteTopic(r.Context(), &apipb.Name{Name: "unwanted"}); err != nil {
				t.Fatal(err)
			}
			if _, err := via.Admin().UpdateTopic(r.Context(), &apipb.TopicRequest{Name: "old", Config: &apipb.TopicConfig{RetentionMs: new(int64(1)), KeepUnacked: new(false)}}); err != nil {
				t.Fatal(err)
			}
			via.Take("poison", "once", 3, time.Minute)
			r.Advance(2 * time.Hour)
			if fired := via.Take("timers", "g", 1, time.Hour); fired[0].Message.Id != "timer1" {
				t.Fatalf("%s fired", fired[0].Message.Id)
			}
			r.Eventually(func() error {
				if dead, expired := len(via.DeadLetters("once")), via.Topic("old").FirstOffset; dead != 3 || expired != 3 {
					return fmt.Errorf("%d dead letters and %d expired, want 3 of each", dead, expired)
				}
				return nil
			})
			for _, n := range r.Nodes {
				r.Eventually(func() error { return fetch(n.HTTPAddress, "/readyz", http.StatusOK) })
				if ratio := n.Metric("ferry_disk_used_ratio"); fmt.Sprintf("%.1f%%", 100*ratio) != name {
					t.Errorf("%s gives its disk as %v used", n.Name, ratio)
				}
			}

			r.Elect(via)
			r.expectRefusal()
			if _, err := via.Admin().DescribeTopic(r.Context(), &apipb.Name{Name: "bulk"}); fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND {
				t.Fatalf("refused sends made their topic: %v", err)
			}
			r.fill(halfFull, r.Nodes[0], r.Nodes[1])
			r.expectSendsToResume()
			r.Verify()
		})
	}
}

func TestTheWatermarkIsTheReplicatedSetting(t *testing.T) {
	r := newDiskRig(t, 1)
	only := r.Nodes[0]
	r.fill(halfFull, only)
	only.Set(&apipb.Settings{DiskWatermarkPercent: new(uint32(49))})
	if err := r.trySend(only, 1); fault.CodeOf(err) != apipb.Code_DISK_FULL || !strings.Contains(err.Error(), "49%") {
		t.Fatalf("a send over the watermark gave %v", err)
	}
	only.Set(&apipb.Settings{DiskWatermarkPercent: new(uint32(51))})
	if err := r.trySend(only, 1); err != nil {
		t.Fatal(err)
	}
}

func TestLongANodeThatIsDownDoesNotCountAsHavingRoom(t *testing.T) {
	r := newDiskRig(t, 3)
	r.fill(overWatermark, r.Nodes[1])
	r.expectSendsToResume()
	r.Nodes[2].Stop()
	r.expectRefusal("n2 is 95.0% full", "n3 does not answer")
	r.Nodes[2].Start()
	r.expectSendsToResume()
}

// allocated is what a folder takes of its volume. Files may come and go meanwhile.
func allocated(folder string) (bytes int64) {
	_ = filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

func TestLongABurstStopsAtTheWatermark(t *testing.T) {
	const watermark, spare = volumeBytes / 100 * 90, 16 << 20
	var folders sync.Map
	r := newDiskRig(t, 3, func(name string, tuning *cluster.Tuning) {
		tuning.DiskUsage = func() (used, available int64) {
			if folder, known := folders.Load(name); known {
				used = watermark - spare + allocated(folder.(string))
			}
			return used, volumeBytes - used
		}
	})
	for _, n := range r.Nodes {
		folders.Store(n.Name, n.Dir)
	}
	leader := r.Leader()
	r.Verify()
	var senders sync.WaitGroup
	var accepted, unknown atomic.Uint64
	for range 3 * spare / (256 << 10) {
		senders.Go(func() {
			switch err := r.trySend(leader, 256<<10); {
			case err == nil:
				accepted.Add(1)
			case fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN: // An election came between.
				unknown.Add(1)
			case fault.CodeOf(err) != apipb.Code_DISK_FULL:
				t.Errorf("send: %v", err)
			}
		})
	}
	senders.Wait()
	r.Verify()
	if stored := leader.Topic("bulk").NextOffset; stored == 0 || stored < accepted.Load() || stored > accepted.Load()+unknown.Load() {
		t.Errorf("%d sends were accepted and %d left unknown, and %d are stored", accepted.Load(), unknown.Load(), stored)
	}
	for _, n := range r.Nodes {
		if grown := allocated(n.Dir); grown > spare {
			t.Errorf("%s holds %d bytes, and the watermark was %d away", n.Name, grown, spare)
		}
	}
}

func TestLongANodeOutOfRoomFallsBehindAndCatchesUp(t *testing.T) {
	for _, way := range []string{"by entries", "by a snapshot"} {
		t.Run(way, func(t *testing.T) {
			r := newDiskRig(t, 3, func(_ string, tuning *cluster.Tuning) {
				if way == "by a snapshot" {
					tuning.CheckpointBytes, tuning.TrailingBytes = 64<<10, 1
				}
			})
			full := r.Leader()
			r.fill(reserveSpent, full)
			r.Eventually(func() error {
				if r.Leader() == full {
					return fmt.Errorf("%s still leads", full.Name)
				}
				return nil
			})
			for range 20 {
				if err := r.trySend(full, 32<<10); err != nil {
					t.Fatal(err)
				}
			}
			full.Stop()
			full.Start()
			r.Eventually(func() error {
				if full.Metric("ferry_disk_out_of_room") != 1 {
					return fmt.Errorf("%s does not report that it is out of room", full.Name)
				}
				return nil
			})
			// Long enough for the leader to try again and be refused.
			time.Sleep(time.Second)
			status, err := full.Admin().ClusterStatus(r.Context(), &apipb.Empty{})
			if err != nil {
				t.Fatal(err)
			}
			for _, listed := range status.Nodes {
				behind := listed.AppliedIndex+20 <= r.Leader().Running.Cluster().FSM().Applied()
				if listed.Role == apipb.Role_ROLE_DOWN || behind != (listed.Member.Name == full.Name) {
					t.Errorf("status: %v", listed)
				}
			}

			r.fill(halfFull, full)
			r.Verify()
			if said := r.Logged("is out of disk space"); len(said) > 2 || len(said) == 0 {
				t.Errorf("in two runs the node said %q", said)
			}
			if installed := full.Metric("ferry_corrections_total", "snapshot") > 0; installed != (way == "by a snapshot") {
				t.Errorf("a snapshot was installed: %t", installed)
			}
		})
	}
}
