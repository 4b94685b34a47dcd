package rocketmq

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestOnlyAKnownConsumersPresenceReachesTheBroker(t *testing.T) {
	broker := &fakeBroker{}
	client, known, anonymous := serve(t, broker), callContext(t, clientIDHeader, "me"), callContext(t)

	beat, err := client.Heartbeat(anonymous, &rmqpb.HeartbeatRequest{ClientType: rmqpb.ClientType_PRODUCER})
	check(t, err)
	expectCode(t, beat.Status, rmqpb.Code_OK)
	beat, err = client.Heartbeat(anonymous, &rmqpb.HeartbeatRequest{Group: resource("billing")})
	check(t, err)
	expectCode(t, beat.Status, rmqpb.Code_CLIENT_ID_REQUIRED)
	beat, err = client.Heartbeat(known, &rmqpb.HeartbeatRequest{Group: resource("billing")})
	check(t, err)
	expectCode(t, beat.Status, rmqpb.Code_OK)
	unregistered, err := client.NotifyClientTermination(known, &rmqpb.NotifyClientTerminationRequest{Group: resource("billing")})
	check(t, err)
	expectCode(t, unregistered.Status, rmqpb.Code_OK)

	broker.expect(t, &apipb.Presence{ClientId: "me", Group: "billing"}, &apipb.Presence{ClientId: "me", Group: "billing", Leaving: true})
}

func pushConsumer() *rmqpb.Settings {
	return consumerSettings(rmqpb.ClientType_PUSH_CONSUMER, "billing")
}

func present(graceMs int64) *apipb.Presence {
	return &apipb.Presence{ClientId: "me", Group: "billing", GraceMs: graceMs}
}

func TestOnlyTheEndOfAConsumersLastStreamStartsItsGrace(t *testing.T) {
	for language, graceMs := range map[string]int64{"JAVA": 3000, "HTTP": 3000, "PYTHON": 12_000, "GO": 12_000, "": 35_000} {
		t.Run(language, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode(t, &fakeBroker{})
				first, last := node.open("me", languageHeader, language), node.open("me", languageHeader, language)
				first.settle(pushConsumer())
				last.settle(pushConsumer())
				node.start("producer", producer()).drop()
				first.drop()
				node.broker.expect(t, present(0), present(0))
				last.drop()
				node.broker.expect(t, present(0), present(0), present(graceMs))
			})
		})
	}
}

func TestARustConsumerHasLeftOnceItsStreamEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		stream := node.open("me", languageHeader, "RUST")
		stream.settle(pushConsumer())
		stream.drop()
		node.broker.expect(t, present(0), &apipb.Presence{ClientId: "me", Group: "billing", Leaving: true, Presumed: true})
	})
}

func TestAClosingNodeSuspectsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		stream := node.start("me", pushConsumer())
		node.Close()
		<-stream.ctx.Done()
		node.broker.expect(t, present(0))
	})
}

func TestAStreamNamesTheGroupThatACallLeavesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		stream := node.start("me", pushConsumer())
		_, err := node.handler.Heartbeat(incoming(t, "me"), &rmqpb.HeartbeatRequest{})
		check(t, err)
		_, err = node.handler.NotifyClientTermination(incoming(t, "me"), &rmqpb.NotifyClientTerminationRequest{})
		check(t, err)
		stream.drop() // The client has unregistered, so this is not reported.
		node.broker.expect(t, present(0), present(0), &apipb.Presence{ClientId: "me", Group: "billing", Leaving: true})
	})
}

// slowGrace takes a while to pass on the report of a broken stream.
type slowGrace struct{ *fakeBroker }

func (b slowGrace) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if presence.GraceMs > 0 {
		time.Sleep(reportTimeout / 2)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return b.fakeBroker.Presence(ctx, presence)
}

func TestALateGraceIsNotTheLastWordOnAClientThatIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := newFakeNode(t, &fakeBroker{})
		node.handler.broker = slowGrace{node.broker}
		node.start("me", pushConsumer()).drop()
		node.start("me", pushConsumer())
		time.Sleep(reportTimeout)
		node.broker.expect(t, present(0), present(0), present(35_000), present(0))
		node.Close()
	})
}
