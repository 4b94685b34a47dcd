package rocketmq

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

type telemetryStream = grpc.BidiStreamingServer[rmqpb.TelemetryCommand, rmqpb.TelemetryCommand]

// nodeRepeats are the pauses between repeats of a stream's first answer to the
// Node client. It sends Settings after fetching its first topic's route, but
// listens for the answer only after fetching the last. If the one answer came in
// between, its start-up would hang for five minutes.
var nodeRepeats = []time.Duration{
	50 * time.Millisecond, 200 * time.Millisecond, 750 * time.Millisecond,
	2 * time.Second, 5 * time.Second, 20 * time.Second,
}

// headersAfter is how long a stream's headers wait to go with the answer to its Settings.
// The Rust client takes them for the end of its start, which the answer really is.
const headersAfter = 200 * time.Millisecond

// Telemetry answers each Settings, and writes the notices that Notify hands it.
// Only this goroutine sends on the stream.
//
// It ends with gRPC's status OK, unless the stream itself broke or the library needs an
// error. The Node client stops listening for errors when it lets a stream go, and would die of one.
func (h *handler) Telemetry(stream telemetryStream) error {
	ctx, cancel := h.untilClose(stream.Context())
	defer cancel()
	self, library := newClientStream(h.auth.senderOf(ctx)), libraryOf(ctx)
	self.guard = h.auth.guard
	self.may = func(need access.Need) bool { return h.auth.guard.StillMay(ctx, need) }
	if !library.LargeFrames {
		self.tooLarge = func(why error) { h.problems.report(ctx, problemFrame, why) }
	}
	// An unauthenticated stream is not listed, and ends once its client has been told why.
	refusal := h.auth.admitLocal(ctx, nil, access.AnyUser)
	if refusal == nil {
		h.streams.open(self)
	}
	defer func() { h.streamEnded(self, library.Traits) }()
	if refusal != nil {
		h.problems.refused(ctx, problemSettings, refusal)
		told := &rmqpb.TelemetryCommand{Status: h.status(refusal)}
		if err := endingFor(library.Traits, told.Status); err != nil {
			return err
		}
		return stream.Send(told)
	}
	requests, ended := readSettings(ctx, stream)
	var (
		answer  *rmqpb.TelemetryCommand
		repeats []time.Duration
		repeat  <-chan time.Time
		recheck = h.auth.rechecks()
		headers = time.After(headersAfter)
	)
	for {
		select {
		case settings := <-requests:
			library = libraryIn(ctx, settings)
			if answer == nil && library.MissesFirstSettings {
				repeats = nodeRepeats
			}
			answer = h.answerSettings(ctx, self, settings, library.Traits)
			if ctx.Err() != nil {
				return nil
			}
			if err := endingFor(library.Traits, answer.Status); err != nil {
				return err
			}
		case <-repeat:
		case <-headers:
			_ = stream.SendHeader(nil) // It fails if an answer has taken them along.
			continue
		case <-recheck:
			if !self.may(access.AnyUser) {
				return nil
			}
			continue
		case notice := <-self.notices:
			err := self.write(stream, notice.command)
			notice.written <- err == nil
			if err != nil {
				return err
			}
			continue
		case err := <-ended:
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		case <-ctx.Done():
			return nil
		}
		if err := self.write(stream, answer); err != nil {
			return err
		}
		repeat = nil
		if len(repeats) > 0 {
			repeat, repeats = time.After(repeats[0]), repeats[1:]
		}
	}
}

// endingFor returns the error that must end a stream for its client to hear of a refusal, or nil.
func endingFor(library *clients.Traits, answer *rmqpb.Status) error {
	if answer.Code == rmqpb.Code_OK || !library.HangsOnRefusedSettings {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "%s: %s", answer.Code, answer.Message)
}

// readSettings yields the Settings on stream, and then why it ended. The other
// commands from a client answer questions that Ferry never asks. The goroutine
// ends when the handler returns, which fails its Recv.
func readSettings(ctx context.Context, stream telemetryStream) (<-chan *rmqpb.Settings, <-chan error) {
	requests, ended := make(chan *rmqpb.Settings), make(chan error, 1)
	go func() {
		for {
			command, err := stream.Recv()
			if err != nil {
				ended <- err
				return
			}
			if settings := command.GetSettings(); settings != nil {
				select {
				case requests <- settings:
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	return requests, ended
}

func (h *handler) answerSettings(ctx context.Context, self *clientStream, settings *rmqpb.Settings, library *clients.Traits) *rmqpb.TelemetryCommand {
	within, err := namespaceOf(ctx, resourcesOf(settings)...)
	if err == nil {
		err = h.completeSettings(ctx, within, settings, library)
	}
	if err != nil {
		h.problems.refused(ctx, problemSettings, err)
		// A simple consumer needs no settings, so let it start and hear why from its first receive.
		if library.HidesRefusedSettings && settings.GetClientType() == rmqpb.ClientType_SIMPLE_CONSUMER && isClientsFault(err) {
			return &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}
		}
		return &rmqpb.TelemetryCommand{Status: h.status(err)}
	}
	if publishing := settings.GetPublishing(); publishing != nil {
		h.streams.declare(self, role{clientType: rmqpb.ClientType_PRODUCER, namespace: within}, publishing.Topics)
		if library.AnswersAtEachAddress {
			h.spares.spareIfTransacting(ctx, self, within, publishing.Topics)
		}
	} else {
		group := within.group(settings.GetSubscription().GetGroup())
		h.streams.declare(self, role{settings.GetClientType(), within, group}, nil)
		h.report(ctx, &apipb.Presence{ClientId: self.clientID, Group: group})
		if !isLite(settings.GetClientType()) {
			h.tieSubscriptions(ctx, within, settings.GetSubscription())
		}
	}
	return &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}
}
