package workload

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestPercentageIsExactAndEven(t *testing.T) {
	for s := range percentage(101) {
		var picked int64
		for n := range int64(357) {
			if s.picks(n) {
				if s.nth(picked) != n {
					t.Fatalf("%d%%: pick %d is %d, want %d", s, picked, s.nth(picked), n)
				}
				picked++
			}
			if picked != (n+1)*int64(s)/100 {
				t.Fatalf("%d%% picks %d of the first %d", s, picked, n+1)
			}
		}
	}
}

func TestTheAuditCatchesEachFault(t *testing.T) {
	const due = 1000
	s := newSeries(100)
	arrival := func(n int64) *apipb.Delivery {
		return &apipb.Delivery{Message: s.fill(n, new(apipb.Message)), VisibleMs: due, Attempt: 1}
	}
	redelivered, visibleEarly, damaged := arrival(0), arrival(0), arrival(0)
	redelivered.Attempt, visibleEarly.VisibleMs, damaged.Message.Body = 2, due-1, s.body(1)
	foreign := &apipb.Delivery{Message: newSeries(100).fill(0, new(apipb.Message))}
	for _, c := range []struct {
		deliveries []*apipb.Delivery
		at         int64
		want       string
	}{
		{[]*apipb.Delivery{arrival(0), redelivered, foreign}, due, ""},
		{[]*apipb.Delivery{foreign}, due, "1 never arrived"},
		{[]*apipb.Delivery{arrival(0)}, due - 1, "1 arrived early"},
		{[]*apipb.Delivery{visibleEarly}, due, "1 arrived early"},
		{[]*apipb.Delivery{arrival(0), arrival(0)}, due, "1 twice"},
		{[]*apipb.Delivery{damaged}, due, "1 damaged"},
		{[]*apipb.Delivery{arrival(0), arrival(1)}, due, "1 arrived though cancelled"},
	} {
		a := newAudit(s, 1, func(int64) int64 { return due })
		for _, delivery := range c.deliveries {
			a.record(delivery, time.UnixMilli(c.at))
		}
		if err := a.await(t.Context(), time.UnixMilli(due), time.Millisecond); err != nil {
			t.Fatal(err)
		}
		if err := a.report(new(Report), ""); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// ackOnlyCluster acknowledges every send and cancel, and does neither.
type ackOnlyCluster struct{ apipb.AdminClient }

func (ackOnlyCluster) ClusterStatus(context.Context, *apipb.Empty, ...grpc.CallOption) (*apipb.ClusterStatusResponse, error) {
	return &apipb.ClusterStatusResponse{}, nil
}

func (ackOnlyCluster) DescribeTopic(context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Topic, error) {
	return &apipb.Topic{TimersPending: 100}, nil
}

func (ackOnlyCluster) Send(context.Context, *apipb.SendRequest, ...grpc.CallOption) (*apipb.SendResponse, error) {
	return &apipb.SendResponse{}, nil
}

func (ackOnlyCluster) CancelTimers(context.Context, *apipb.CancelRequest, ...grpc.CallOption) (*apipb.CancelResponse, error) {
	return &apipb.CancelResponse{Results: []*apipb.Cancelled{{Count: 1}}}, nil
}

func (ackOnlyCluster) ListTimers(context.Context, *apipb.TimersRequest, ...grpc.CallOption) (*apipb.TimerList, error) {
	return &apipb.TimerList{Timers: []*apipb.Timer{{}}}, nil
}

func TestAnEmptyAcknowledgementFailsTheRun(t *testing.T) {
	config := Config{Size: 1, Batch: 1, InFlight: 2, Count: 10, Percent: 50, Rate: 1000, Duration: 20 * time.Millisecond}
	allCancelled := config
	allCancelled.Percent = 100
	for _, c := range []struct {
		mode   Mode
		config Config
		want   string
	}{
		{Load, config, "changed by 0, not by 10"},
		{Cancel, config, "5 timers were cancelled, but the topic lost 0"},
		{Churn, config, "changed by 0, not by 10"},
		{Churn, allCancelled, "still listed"},
	} {
		report, err := Run(t.Context(), ackOnlyCluster{}, c.mode, c.config)
		if err == nil || !strings.Contains(err.Error(), c.want) || len(report) == 0 {
			t.Errorf("got %v and %v, want figures and %q", report, err, c.want)
		}
	}
}
