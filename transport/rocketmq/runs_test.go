package rocketmq_test

import (
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestRuns(t *testing.T) {
	cluster := nodetest.Start(t, 1)
	for name, run := range map[string]func(stage){
		"by-library": runsByLibrary, "after-a-dead-letter": runAfterADeadLetter, "ends-at-a-large-message": runEndsAtALargeMessage,
	} {
		t.Run(name, func(t *testing.T) { run(stage{cluster, t, name}) })
	}
}

func (s stage) library(language, version string) caller {
	c := s.client(s.Leader(), language, language)
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, "x-mq-client-version", version)
	return c
}

func (s stage) sendRun(config *apipb.GroupConfig) {
	s.Leader().CreateGroup(s.topic, config)
	s.client(s.Leader(), "JAVA", "sender").send(ok, s.inGroup("a", "key"), s.inGroup("b", "key"), s.inGroup("c", "key"))
}

func runsByLibrary(s stage) {
	fifo, two := new(true), new(uint32(2))
	for name, c := range map[string]struct {
		language, version string
		push              bool
		config            *apipb.GroupConfig
		want              int
	}{
		"java":            {"JAVA", "5.0.7", true, &apipb.GroupConfig{Fifo: fifo}, 3},
		"python":          {"PYTHON", "5.1.2", true, &apipb.GroupConfig{Fifo: fifo}, 3},
		"java-limited":    {"JAVA", "5.2.0", true, &apipb.GroupConfig{Fifo: fifo, OrderBatch: two}, 2},
		"java-concurrent": {"JAVA", "5.2.0", true, &apipb.GroupConfig{OrderBatch: two}, 1},
		"go":              {"GO", "5.1.4", true, &apipb.GroupConfig{Fifo: fifo, OrderBatch: two}, 1},
		"node":            {"HTTP", "1.0.8", true, &apipb.GroupConfig{Fifo: fifo}, 1},
		"node-allowed":    {"HTTP", "1.0.8", true, &apipb.GroupConfig{Fifo: fifo, OrderBatch: two}, 2},
		"simple":          {"JAVA", "5.2.0", false, &apipb.GroupConfig{Fifo: fifo}, 1},
		"simple-allowed":  {"GO", "5.1.4", false, &apipb.GroupConfig{OrderBatch: two}, 2},
	} {
		s.t.Run(name, func(t *testing.T) {
			s := stage{s.Cluster, t, name}
			s.sendRun(c.config)
			request := poll(s.topic, 0)
			if c.push {
				request = s.push(0)
			}
			s.library(c.language, c.version).receive(request, []string{"a", "b", "c"}[:c.want]...)
		})
	}
}

func runAfterADeadLetter(s stage) {
	s.sendRun(&apipb.GroupConfig{Fifo: new(true)})
	java := s.library("JAVA", "5.2.0")
	run := java.receive(s.push(0), "a", "b", "c")
	java.forward(s.topic, handleOf(run[0]))
	java.receive(s.push(0))
	java.ack(ok, s.topic, s.topic, handleOf(run[1]), handleOf(run[2]))
}

func runEndsAtALargeMessage(s stage) {
	s.Leader().CreateGroup(s.topic, &apipb.GroupConfig{Fifo: new(true), OrderBatch: new(uint32(8)), MaxAttempts: new(uint32(1))})
	unable := s.library("RUST", "5.0.0")
	large := s.inGroup("large", "key")
	large.Body = make([]byte, limits.SmallFrameBytes) // That leaves room in a poll for the next.
	unable.send(ok, large, s.inGroup("after", "key"))
	s.expectTooLarge(unable, s.push(0))
	s.expectAttempt(unable.receive(s.push(longPoll), "after")[0], 1)
}
