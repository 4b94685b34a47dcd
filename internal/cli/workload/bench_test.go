package workload

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	var h histogram
	if got := h.quantile(0.5); got != 0 {
		t.Errorf("an empty histogram gave %v", got)
	}
	for i := range 10_000 {
		h.record(time.Duration(i+1) * time.Microsecond)
	}
	for q, want := range map[float64]time.Duration{0.5: 5000e3, 0.99: 9900e3, 0.999: 9990e3, 1: 10_000e3} {
		if got := h.quantile(q); got < want || got > want+want/100 {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
	if h.record(1<<63 - 1); h.quantile(1) != 1<<63-1 {
		t.Errorf("the longest duration came back as %v", h.quantile(1))
	}
}

// fakeTopic deduplicates by id. Its outcome function decides the result of the nth request.
type fakeTopic struct {
	apipb.AdminClient
	outcome func(n int) (store bool, err error)

	mu       sync.Mutex
	requests int
	ids      map[string]bool
}

func (f *fakeTopic) DescribeTopic(context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Topic, error) {
	return &apipb.Topic{NextOffset: uint64(1000 + len(f.ids))}, nil
}

func (f *fakeTopic) Send(_ context.Context, request *apipb.SendRequest, _ ...grpc.CallOption) (*apipb.SendResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests++
	store, err := f.outcome(f.requests)
	for _, message := range request.Messages {
		if store && len(message.Body) == 100 {
			f.ids[message.Id] = true
		}
	}
	return &apipb.SendResponse{}, err
}

func run(ctx context.Context, t *testing.T, config SendConfig, outcome func(int) (bool, error)) *SendResult {
	t.Helper()
	config.Size = 100
	result, err := Send(ctx, &fakeTopic{outcome: outcome, ids: map[string]bool{}}, config)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestSendsExactlyTheCount(t *testing.T) {
	result := run(t.Context(), t, SendConfig{InFlight: 8, Batch: 7, Count: 100}, func(int) (bool, error) { return true, nil })
	if result.Acked != 100 || result.Stored != 100 || result.Failed != 0 || result.Verify() != nil {
		t.Fatalf("got %+v", result)
	}
}

func TestCatchesALostMessage(t *testing.T) {
	result := run(t.Context(), t, SendConfig{InFlight: 2, Batch: 1, Count: 10}, func(n int) (bool, error) { return n != 4, nil })
	if err := result.Verify(); err == nil || !strings.Contains(err.Error(), "grew by only 9") {
		t.Fatalf("got %v", err)
	}
	if err := (&SendResult{Acked: 10, Failed: 1, Stored: 12}).Verify(); err == nil {
		t.Fatal("a message stored twice went unnoticed")
	}
}

func TestCountsErrorsAndStopsUnlessOverloaded(t *testing.T) {
	result := run(t.Context(), t, SendConfig{InFlight: 1, Batch: 2, Count: 100}, func(n int) (bool, error) {
		switch n {
		case 2:
			return false, fault.New(apipb.Code_OVERLOADED, "busy")
		case 5:
			return true, fault.New(apipb.Code_OUTCOME_UNKNOWN, "lost")
		}
		return true, nil
	})
	if result.Acked != 6 || result.Failed != 4 || result.Errors[apipb.Code_OVERLOADED] != 2 ||
		result.FirstError.Error() != "busy" || result.Stored != 8 || result.Verify() != nil {
		t.Fatalf("got %+v", result)
	}
}

func TestAnInterruptedRunIsStillChecked(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	result := run(ctx, t, SendConfig{InFlight: 4, Batch: 1, Duration: time.Hour}, func(int) (bool, error) { interrupt(); return true, nil })
	if result.Acked == 0 || result.Stored != result.Acked {
		t.Fatalf("got %+v", result)
	}
}
