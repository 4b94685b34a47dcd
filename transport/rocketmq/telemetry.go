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

// nodeRepeats are the pauses between resends of the first Settings answer to the Node
// client. That client sends Settings after fetching its first topic's route, but listens
// only after fetching the last. If a single answer arrived in between, start-up would hang
// for five minutes.
var nodeRepeats = []time.Duration{
	50 * time.Millisecond, 200 * time.Millisecond, 750 * time.Millisecond,
	2 * time.Second, 5 * time.Second, 20 * time.Second,
}

// headersAfter is how long a stream's headers are held back to go with the Settings
// answer. The Rust client considers itself started once it has the headers, but is ready
// only after the answer.
const headersAfter = 200 * time.Millisecond

// Telemetry answers each Settings, and writes the notices from Notify. Only this goroutine
// sends on the stream.
//
// The stream ends with gRPC status OK, unless it broke or the library needs an error. The
// Node client removes its error listener when it releases a stream, so an error would
// crash it.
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
			_ = stream.SendHeader(nil) // Fails if an answer has already sent the headers.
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

// endingFor returns the gRPC error that must end the stream for this library to notice a
// refusal, or nil.
func endingFor(library *clients.Traits, answer *rmqpb.Status) error {
	if answer.Code == rmqpb.Code_OK || !library.HangsOnRefusedSettings {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "%s: %s", answer.Code, answer.Message)
}

// readSettings yields the Settings on stream, and then the error that ended it. Other
// commands are ignored. The goroutine exits when the handler returns, which fails Recv.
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
		// A simple consumer needs no settings, so let it start and get the error from its
		// first receive.
		if library.HidesRefusedSettings && settings.GetClientType() == rmqpb.ClientType_SIMPLE_CONSUMER && isClientsFault(err) {
			return &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}
		}
		return &rmqpb.TelemetryCommand{Status: h.status(err)}
	}
	h.declareUses(ctx, self.sender, within, settings)
	if publishing := settings.GetPublishing(); publishing != nil {
		h.streams.declare(self, role{clientType: rmqpb.ClientType_PRODUCER, namespace: within}, publishing.Topics)
		if library.AnswersAtEachAddress {
			h.standbys.startIfTransactional(ctx, self, within, publishing.Topics)
		}
	} else {
		group := within.group(settings.GetSubscription().GetGroup())
		h.streams.declare(self, role{settings.GetClientType(), within, group}, nil)
		h.report(ctx, &apipb.Presence{ClientId: self.clientID, Group: group})
		if !isLite(settings.GetClientType()) {
			h.subscribeAll(ctx, within, settings.GetSubscription())
		}
	}
	return &rmqpb.TelemetryCommand{Status: statusOK, Command: &rmqpb.TelemetryCommand_Settings{Settings: settings}}
}
