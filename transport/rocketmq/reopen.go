package rocketmq

import (
	"context"
	"maps"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// Transaction checks reach a producer over its Telemetry stream, which breaks when the
// node stops. Several libraries take minutes to reopen the stream, so Ferry prompts them
// to.

const (
	// promptEvery exceeds the 30 s between a client's route queries. A route with the
	// prompt is then followed by a route without, so the next prompt again looks like new
	// endpoints.
	promptEvery = 45 * time.Second
	// maxStreamless bounds the producers waiting for a prompt. Any others reopen unprompted, later.
	maxStreamless = 10_000
)

// promptByHeartbeat handles a producer's heartbeat. Heartbeats share a connection with the
// Telemetry stream, so a stream that is not on this node is broken. The returned error is
// the prompt to reopen.
func (h *handler) promptByHeartbeat(ctx context.Context) error {
	from, reopens := h.auth.senderOf(ctx), libraryOf(ctx).Reopens
	if reopens == clients.ByItself || len(h.streams.openedBy(from)) > 0 {
		return nil
	}
	switch reopens {
	case clients.OnRefusedHeartbeat:
		return refuse(rmqpb.Code_UNRECOGNIZED_CLIENT_TYPE, "this producer's Telemetry stream has ended; send its settings again")
	case clients.OnNewEndpoints:
		h.streamless.note(from)
	}
	return nil
}

// promptByRoute appends an unusable queue with endpoints that the client has not seen,
// which makes the client open a stream to them.
func (h *handler) promptByRoute(ctx context.Context, queues []*rmqpb.MessageQueue) []*rmqpb.MessageQueue {
	if from := h.auth.senderOf(ctx); len(queues) == 0 || len(h.streams.openedBy(from)) > 0 || !h.streamless.take(from) {
		return queues
	}
	var local net.Addr
	if connection, ok := peer.FromContext(ctx); ok {
		local = connection.LocalAddr
	}
	return append(queues, &rmqpb.MessageQueue{
		Topic:      queues[0].Topic,
		Permission: rmqpb.Permission_NONE,
		Broker:     &rmqpb.Broker{Name: "ferry-telemetry", Endpoints: aliasEndpoints(queues[0].Broker.Endpoints, local)},
	})
}

// aliasEndpoints returns a different spelling of one of the known addresses, preferring this node's.
func aliasEndpoints(known *rmqpb.Endpoints, local net.Addr) *rmqpb.Endpoints {
	address := known.Addresses[0].CloneVT()
	if local != nil {
		self, _ := parseAddress(local.String())
		for _, listed := range known.Addresses {
			if listed.Host == self.GetHost() && listed.Port == self.GetPort() {
				address = self
			}
		}
	}
	// An IP is accepted as a domain name, and DNS and certificates ignore case.
	switch upper := strings.ToUpper(address.Host); {
	case known.Scheme == rmqpb.AddressScheme_IPv6:
		address.Host = "[" + strings.Trim(address.Host, "[]") + "]"
	case upper != address.Host:
		address.Host = upper
	default:
		address.Host = strings.ToLower(address.Host)
	}
	return &rmqpb.Endpoints{Scheme: rmqpb.AddressScheme_DOMAIN_NAME, Addresses: []*rmqpb.Address{address}}
}

// streamless tracks the producers that recently sent a heartbeat with no stream open.
type streamless struct {
	mu      sync.Mutex
	waiting map[sender]prompt
	swept   time.Time
}

type prompt struct{ needed, given time.Time }

func newStreamless() *streamless { return &streamless{waiting: make(map[sender]prompt)} }

func (s *streamless) note(from sender) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.swept) > promptEvery {
		maps.DeleteFunc(s.waiting, func(_ sender, p prompt) bool { return time.Since(p.needed) > 2*promptEvery })
		s.swept = time.Now()
	}
	if p, known := s.waiting[from]; known || len(s.waiting) < maxStreamless && from.listable() {
		p.needed = time.Now()
		s.waiting[from] = p
	}
}

// take reports whether to prompt a producer now.
func (s *streamless) take(from sender) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.waiting[from]
	if time.Since(p.needed) > promptEvery || time.Since(p.given) < promptEvery {
		return false
	}
	p.given = time.Now()
	s.waiting[from] = p
	return true
}
