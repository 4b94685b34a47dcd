package rocketmq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// restartCheckEvery is how often a node checks for peer restarts while some producer
	// keeps standby streams.
	restartCheckEvery = 2 * time.Second
	// standbyRefreshEvery is about a third of the client's idle timeout for streams, which
	// is 30 min, checked each minute.
	standbyRefreshEvery = 630 * time.Second
)

// standbyStreams makes transactional producers keep a standby Telemetry stream to each node.
type standbyStreams struct {
	broker  Broker
	closing context.Context

	// All streams share one probe of the members, whose result these fields cache.
	mu           sync.Mutex
	looked, last time.Time
	allUp        bool
}

// startIfTransactional starts standby streams for a producer if one of its topics accepts
// transactions.
func (s *standbyStreams) startIfTransactional(ctx context.Context, stream *clientStream, within namespace, topics []*rmqpb.Resource) {
	for _, topic := range topics[:min(len(topics), streamTopics)] {
		topicType, err := s.broker.TopicType(ctx, within.topic(topic))
		if err == nil && slices.Contains(typesOf(topicType), rmqpb.MessageType_TRANSACTION) {
			s.start(stream)
			return
		}
	}
}

func (s *standbyStreams) start(stream *clientStream) {
	stream.standbyOnce.Do(func() { go s.keepStandbys(stream) })
}

// keepStandbys makes a producer hold a stream to every node, so that transaction checks
// still reach it after this node stops. The library cannot be prompted once its stream has
// broken, but it opens a stream to every address to answer any command. keepStandbys
// returns when the stream ends.
func (s *standbyStreams) keepStandbys(stream *clientStream) {
	question := &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_VerifyMessageCommand{
		VerifyMessageCommand: &rmqpb.VerifyMessageCommand{Nonce: "spare streams"},
	}}
	var asked time.Time
	for tick := time.Tick(restartCheckEvery); ; {
		// Ask only while all members are up: dialling a dead address blocks the client's
		// other calls for 5 s.
		if latest, allUp := s.latestStart(s.closing); allUp && (latest.After(asked) || time.Since(asked) >= standbyRefreshEvery) {
			asked = time.Now()
			stream.offer(s.closing, question)
		}
		select {
		case <-tick:
		case <-stream.closed:
			return
		}
	}
}

// latestStart returns when a member last started, if all are up.
func (s *standbyStreams) latestStart(ctx context.Context) (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.looked) >= restartCheckEvery/2 {
		began := time.Now()
		uptime, allUp := s.broker.ShortestUptime(ctx)
		s.looked, s.last, s.allUp = time.Now(), began.Add(-uptime), allUp
	}
	return s.last, s.allUp
}
