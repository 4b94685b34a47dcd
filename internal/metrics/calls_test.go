package metrics

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// testMeter takes a reply that is a string for the code of a refusal.
func testMeter() meter {
	return meter{New().calls, func(reply any) string {
		code, _ := reply.(string)
		return code
	}}
}

var sendInfo = &grpc.UnaryServerInfo{FullMethod: "/ferry.v1.Admin/Send"}

func TestACallIsCountedUnderItsMostTellingCode(t *testing.T) {
	detailed, err := status.New(codes.ResourceExhausted, "full").WithDetails(&apipb.Fault{Code: apipb.Code_DISK_FULL})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		reply any
		err   error
		code  string
	}{
		{nil, nil, "OK"},
		{"FORBIDDEN", nil, "FORBIDDEN"},
		{nil, detailed.Err(), "DISK_FULL"},
		{nil, fmt.Errorf("wrapped: %w", fault.New(apipb.Code_OVERLOADED, "busy")), "OVERLOADED"},
		{nil, status.Error(codes.Internal, "a failure"), "Internal"},
		{nil, context.DeadlineExceeded, "DeadlineExceeded"},
		{nil, errors.New("a user's text, which must not become a label"), "Unknown"},
	} {
		m := testMeter()
		reply, err := m.unary(t.Context(), nil, sendInfo, func(context.Context, any) (any, error) { return c.reply, c.err })
		if reply != c.reply || !errors.Is(err, c.err) {
			t.Errorf("%s: the answer became %v, %v", c.code, reply, err)
		}
		err = m.stream(nil, deafStream{}, &grpc.StreamServerInfo{FullMethod: sendInfo.FullMethod}, func(_ any, stream grpc.ServerStream) error {
			return errors.Join(stream.SendMsg(c.reply), stream.SendMsg(nil), c.err)
		})
		if !errors.Is(err, c.err) {
			t.Errorf("%s: the stream's error became %v", c.code, err)
		}
		if count := testutil.ToFloat64(m.total.WithLabelValues("Admin", "Send", c.code)); count != 2 {
			t.Errorf("%s was counted %v times, not twice", c.code, count)
		}
	}
}

func TestACallThatPanicsIsCounted(t *testing.T) {
	m := testMeter()
	defer func() {
		if recover() == nil || testutil.ToFloat64(m.total.WithLabelValues("Admin", "Send", "Internal")) != 1 {
			t.Error("the panic was swallowed, or not counted")
		}
	}()
	_, _ = m.unary(t.Context(), nil, sendInfo, func(context.Context, any) (any, error) { panic("a bug") })
}

type deafStream struct{ grpc.ServerStream }

func (deafStream) SendMsg(any) error { return nil }

func succeed(context.Context, any) (any, error) { return nil, nil }

func TestACallThatSucceedsAllocatesNothing(t *testing.T) {
	m, ctx := testMeter(), t.Context()
	if allocations := testing.AllocsPerRun(100, func() { _, _ = m.unary(ctx, nil, sendInfo, succeed) }); allocations != 0 {
		t.Errorf("a call makes %v allocations", allocations)
	}
}

func BenchmarkCall(b *testing.B) {
	m, ctx := testMeter(), b.Context()
	for b.Loop() {
		_, _ = m.unary(ctx, nil, sendInfo, succeed)
	}
}
