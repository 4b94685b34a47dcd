package rocketmq

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func TestARefusedClientIsCountedEachTimeAndLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		broker, total := &fakeBroker{}, problemCounter()
		h := newHandler(t.Context(), Config{Streams: NewStreams(), Broker: broker, Problems: total, Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
		ask := func(err error, access string, headers ...string) {
			broker.err = err
			ctx := peer.NewContext(incoming(t, "me\x1b[2J", headers...), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP("192.0.2.7"), Port: 4321}})
			_, _ = h.QueryRoute(ctx, &rmqpb.QueryRouteRequest{Topic: resource("orders"), Endpoints: endpointsOf(access)})
		}
		expectLines := func(want int) {
			t.Helper()
			if got := strings.Count(log.String(), "\n"); got != want || strings.Contains(log.String(), "\x1b") {
				t.Fatalf("want %d plain lines, got %q", want, log.String())
			}
		}
		missing := fault.New(apipb.Code_TOPIC_NOT_FOUND, "no such topic")
		ask(nil, "10.0.0.1:1", rust...)
		ask(fault.New(apipb.Code_UNAVAILABLE, "no leader"), "10.0.0.1:1", newGo...)
		ask(fault.New(apipb.Code_OVERLOADED, "busy"), "10.0.0.1:1", newGo...)
		expectLines(0)

		for range 5 {
			ask(missing, "10.0.0.1:1", newGo...)
		}
		expectLines(1)
		if want := `language=go version=5.1.4 address=192.0.2.7:4321`; !strings.Contains(log.String(), want) || !strings.Contains(log.String(), "no such topic") {
			t.Errorf("%q lacks the reason, or %s", log.String(), want)
		}
		ask(nil, "10.0.0.1:1 10.0.0.2:1", rust...)
		expectLines(2)
		time.Sleep(time.Minute)
		ask(missing, "10.0.0.1:1", newGo...)
		expectLines(3)
		expectCount(t, total, 6, "go", "5.1.4", "route_refused")
		expectCount(t, total, 1, "rust", "5.0.0", "access_point")

		for i := range clients.MaxProblemSeries + 100 {
			ask(missing, "10.0.0.1:1", languageHeader, "GO", versionHeader, fmt.Sprintf("9.0.%d", i))
		}
		expectCount(t, total, 102, "go", "other", "route_refused")
	})
}

func TestEachLibraryHearsWhyItsSettingsWereRefused(t *testing.T) {
	const starts, isTold, streamFails = "starts, and hears from its receive", "is told on the stream", "has the stream fail"
	for _, c := range []struct {
		headers    []string
		clientType rmqpb.ClientType
		want       string
	}{
		{newGo, rmqpb.ClientType_PUSH_CONSUMER, streamFails},
		{newGo, rmqpb.ClientType_SIMPLE_CONSUMER, streamFails},
		{oldGo, rmqpb.ClientType_SIMPLE_CONSUMER, starts},
		{[]string{languageHeader, "JAVA"}, rmqpb.ClientType_SIMPLE_CONSUMER, starts},
		{[]string{languageHeader, "JAVA"}, rmqpb.ClientType_PUSH_CONSUMER, isTold},
		{[]string{languageHeader, "HTTP"}, rmqpb.ClientType_PUSH_CONSUMER, isTold},
	} {
		client := serve(t, &fakeBroker{groupErrs: []error{fault.New(apipb.Code_ILLEGAL_GROUP, "a group has no dots")}})
		stream, err := client.Telemetry(callContext(t, c.headers...))
		check(t, err)
		check(t, stream.Send(&rmqpb.TelemetryCommand{Command: &rmqpb.TelemetryCommand_Settings{Settings: consumerSettings(c.clientType, "a.b")}}))
		var got string
		switch answer, err := stream.Recv(); {
		case status.Code(err) == codes.FailedPrecondition && strings.Contains(err.Error(), "ILLEGAL_CONSUMER_GROUP: a group has no dots"):
			got = streamFails
		case answer.GetSettings() != nil:
			got = starts
		case answer.GetStatus().GetMessage() == "a group has no dots":
			got = isTold
		}
		if got != c.want {
			t.Errorf("%v %v %s, want that it %s", c.headers, c.clientType, got, c.want)
		}
	}
}

func TestRustIsSentNoCodeThatPanicsIt(t *testing.T) {
	client := serve(t, &fakeBroker{err: fault.New(apipb.Code_BODY_EMPTY, "the body is empty")})
	for want, headers := range map[rmqpb.Code][]string{rmqpb.Code_BAD_REQUEST: rust, rmqpb.Code_MESSAGE_BODY_EMPTY: newGo} {
		response, err := client.SendMessage(callContext(t, headers...), &rmqpb.SendMessageRequest{Messages: []*rmqpb.Message{plainMessage("orders", "a")}})
		check(t, err)
		expectCode(t, response.Status, want)
		expectCode(t, response.Entries[0].Status, want)
	}
}
