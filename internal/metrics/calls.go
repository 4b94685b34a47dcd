package metrics

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
)

// MeterCalls returns the options that make a server count and time its calls. Put them
// before any interceptor that refuses calls, so that refusals are counted. refusal returns
// the error code inside a reply sent under gRPC's OK, or "".
func (s *Set) MeterCalls(refusal func(reply any) string) []grpc.ServerOption {
	m := meter{s.calls, refusal}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(m.unary), grpc.ChainStreamInterceptor(m.stream)}
}

// calls has bounded labels: gRPC runs an interceptor only for a method that is
// registered, and each code comes from an enum.
type calls struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
	// methods is keyed by full name. It is copy-on-write, so reading takes no lock.
	methods atomic.Pointer[map[string]*method]
	// origin lets a call read only the monotonic clock; time.Now reads the wall clock too.
	origin time.Time
}

// method caches the series of a successful call, to avoid label look-ups.
type method struct {
	service, name string
	succeeded     prometheus.Counter
	duration      prometheus.Observer
}

func newCalls(with promauto.Factory) *calls {
	c := &calls{
		origin: time.Now(),
		total: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_calls_total", Help: "Calls that ended on this node's client port, or in its HTTP API.",
		}, []string{"service", "method", "code"}),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ferry_call_duration_seconds", Help: "Time to answer a call, with any wait that it asked for.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 17),
		}, []string{"service", "method"}),
	}
	c.methods.Store(&map[string]*method{})
	return c
}

func (c *calls) method(fullName string) *method {
	known := *c.methods.Load()
	if m := known[fullName]; m != nil {
		return m
	}
	service, name := path.Dir(fullName), path.Base(fullName)
	service = service[strings.LastIndexAny(service, "/.")+1:]
	m := &method{service, name, c.total.WithLabelValues(service, name, "OK"), c.duration.WithLabelValues(service, name)}
	// If a race loses this entry, the next call makes it again, with the same series.
	known = maps.Clone(known)
	known[fullName] = m
	c.methods.Store(new(known))
	return m
}

func (c *calls) now() time.Duration { return time.Since(c.origin) }

func (c *calls) ended(fullName string, began time.Duration, refusal string, err error) {
	m := c.method(fullName)
	m.duration.Observe((c.now() - began).Seconds())
	if refusal == "" && err == nil {
		m.succeeded.Inc()
		return
	}
	c.total.WithLabelValues(m.service, m.name, cmp.Or(refusal, codeOf(err))).Inc()
}

// CountCall counts and times a call that did not come over gRPC. An empty refusal is a success.
// The caller must bound the values of all three labels.
func (s *Set) CountCall(service, name string, took time.Duration, refusal string) {
	var room [64]byte
	fullName := append(append(append(room[:0], service...), '/'), name...)
	m := (*s.calls.methods.Load())[string(fullName)]
	if m == nil {
		m = s.calls.method(string(fullName))
	}
	if m.duration.Observe(took.Seconds()); refusal == "" {
		m.succeeded.Inc()
	} else {
		s.calls.total.WithLabelValues(service, name, refusal).Inc()
	}
}

// codeOf prefers Ferry's code to gRPC's, which is less specific.
func codeOf(err error) string {
	if refused, ok := errors.AsType[*fault.Error](err); ok {
		return refused.Code.String()
	}
	failure, ok := status.FromError(err)
	if !ok {
		failure = status.FromContextError(err)
	}
	if refusal := grpcx.FaultIn(failure); refusal != nil {
		return fault.CodeOf(refusal).String()
	}
	return failure.Code().String()
}

// errPanicked is the result recorded for a handler that panics.
var errPanicked = status.Error(codes.Internal, "the handler panicked")

type meter struct {
	*calls
	refusal func(reply any) string
}

func (m meter) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	began, err := m.now(), errPanicked
	defer func() { m.ended(info.FullMethod, began, m.refusal(reply), err) }()
	return handle(ctx, request)
}

func (m meter) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	watched := &watchedStream{ServerStream: stream, refusal: m.refusal}
	began, err := m.now(), errPanicked
	defer func() { m.ended(info.FullMethod, began, watched.lastRefusal(), err) }()
	return handle(service, watched)
}

// watchedStream records the last refusal sent. The sending goroutine may outlive the handler.
type watchedStream struct {
	grpc.ServerStream
	refusal func(reply any) string
	refused atomic.Pointer[string]
}

func (s *watchedStream) lastRefusal() string {
	if code := s.refused.Load(); code != nil {
		return *code
	}
	return ""
}

func (s *watchedStream) SendMsg(reply any) error {
	if code := s.refusal(reply); code != "" {
		s.refused.Store(new(code))
	}
	return s.ServerStream.SendMsg(reply)
}
