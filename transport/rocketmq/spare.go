package rocketmq

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// startsEvery is how often a node looks for restarts of its peers, while a producer needs that.
	startsEvery = 2 * time.Second
	// sparesEvery is a third of the time after which the client has closed them as idle: 30 min, checked each minute.
	sparesEvery = 630 * time.Second
)

// spareStreams has transactional producers keep a spare Telemetry stream to each node.
type spareStreams struct {
	broker  Broker
	closing context.Context

	// All streams share one probe of the members, whose result these fields cache.
	mu           sync.Mutex
	looked, last time.Time
	allUp        bool
}

// spareIfTransacting keeps spares for a producer that names a topic which takes transactions.
func (s *spareStreams) spareIfTransacting(ctx context.Context, stream *clientStream, within namespace, topics []*rmqpb.Resource) {
	for _, topic := range topics[:min(len(topics), streamTopics)] {
		topicType, err := s.broker.TopicType(ctx, within.topic(topic))
		if err == nil && slices.Contains(typesOf(topicType), rmqpb.MessageType_TRANSACTION) {
			s.spare(stream)
			return
		}
	}
}

func (s *spareStreams) spare(stream *clientStream) {
	stream.spared.Do(func() { go s.keepSpares(stream) })
}

// keepSpares has a producer hold a stream to every node, so that it can be asked about
// its transactions when this one has gone. Nothing prompts its library once a stream has
// broken, but it opens those streams to answer any question. It returns when the stream ends.
func (s *spareStreams) keepSpares(stream *clientStream) {
	question := &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_VerifyMessageCommand{
		VerifyMessageCommand: &rmqpb.VerifyMessageCommand{Nonce: "spare streams"},
	}}
	var asked time.Time
	for tick := time.Tick(startsEvery); ; {
		// The client makes no other call while it dials a dead address, for 5 s.
		if latest, allUp := s.latestStart(s.closing); allUp && (latest.After(asked) || time.Since(asked) >= sparesEvery) {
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
func (s *spareStreams) latestStart(ctx context.Context) (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.looked) >= startsEvery/2 {
		began := time.Now()
		uptime, allUp := s.broker.ShortestUptime(ctx)
		s.looked, s.last, s.allUp = time.Now(), began.Add(-uptime), allUp
	}
	return s.last, s.allUp
}
