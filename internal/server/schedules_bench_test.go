package server_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// BenchmarkAMillionSchedules loads one node with them, and then has them all fall due at one
// instant, while another topic gets sends and timers.
func BenchmarkAMillionSchedules(b *testing.B) {
	const schedules, loaders = 1_000_000, 128
	memory.TuneCollector()
	c := nodetest.Start(b, 1, func(_ string, tuning *cluster.Tuning) { tuning.SegmentBytes = 64 << 20 })
	n, began := c.Leader(), time.Now()
	// The tick is half a day away, so that it cannot come by itself.
	config := &apipb.ScheduleConfig{
		Topic: new("jobs"), Cron: new(fmt.Sprintf("0 %d * * *", (c.Now().UTC().Hour()+12)%24)), Zone: new("Africa/Abidjan"), Body: make([]byte, 100),
	}
	var (
		created atomic.Int64
		loading sync.WaitGroup
	)
	for range loaders {
		loading.Go(func() {
			for i := created.Add(1); i <= schedules && !b.Failed(); i = created.Add(1) {
				// The names come in no order.
				if _, err := n.Admin().CreateSchedule(b.Context(), &apipb.ScheduleRequest{Name: fmt.Sprintf("user-%08x", uint32(i*2654435761)), Config: config}); err != nil {
					b.Error(err)
				}
			}
		})
	}
	if loading.Wait(); b.Failed() {
		return
	}
	b.ReportMetric(schedules/time.Since(began).Seconds(), "creates/s")

	var sends, lateness []float64
	c.Advance(24 * time.Hour)
	for began = time.Now(); n.Topic("jobs").NextOffset < schedules; {
		sent := time.Now()
		n.Send("other", &apipb.Message{Id: fmt.Sprint(len(sends)), Body: []byte("x"), DelayMs: new(int64(50))})
		sends = append(sends, float64(time.Since(sent).Milliseconds()))
		for _, timer := range n.Receive(&apipb.ReceiveRequest{Topic: "other", Group: "g", MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds(), WaitMs: 10_000}) {
			lateness = append(lateness, float64(c.Now().UnixMilli()-timer.Message.GetDueMs()))
		}
	}
	b.ReportMetric(time.Since(began).Seconds(), "burst-s")
	for unit, samples := range map[string][]float64{"send": sends, "timer-late": lateness} {
		slices.Sort(samples)
		b.ReportMetric(samples[len(samples)/2], unit+"-p50-ms")
		b.ReportMetric(samples[len(samples)*99/100], unit+"-p99-ms")
	}
	if stored := n.Topic("jobs").NextOffset; stored != schedules {
		b.Errorf("%d ticks fired", stored)
	}
}
