package rocketmq

import (
	"context"

	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

func (s sender) tableKey() clienttable.Key {
	return clienttable.Key{Protocol: apipb.ClientProtocol_CLIENT_PROTOCOL_GRPC, User: s.key, ID: s.clientID}
}

// caller describes an admitted sender to the table of clients. Settings may be nil.
func (s sender) caller(ctx context.Context, settings *rmqpb.Settings) clienttable.Caller {
	return clienttable.Caller{Key: s.tableKey(), Describe: func() clienttable.Details {
		library := libraryIn(ctx, settings)
		details := clienttable.Details{ID: s.clientID, User: s.key, Language: string(library.Language)}
		if library.Version != clients.UnknownVersion {
			details.Version = library.Version
		}
		if connection, ok := peer.FromContext(ctx); ok {
			details.Address = connection.Addr.String()
		}
		return details
	}}
}

// declareUses lists a client under the topics of its Settings, where its grants allow it to use them.
func (h *handler) declareUses(ctx context.Context, from sender, within namespace, settings *rmqpb.Settings) {
	var uses []clienttable.Use
	may := h.auth.guard.CallerOf(ctx).May
	topics, entries := settings.GetPublishing().GetTopics(), settings.GetSubscription().GetSubscriptions()
	for _, named := range topics[:min(len(topics), streamTopics)] {
		if topic := within.topic(named); may(access.Send().Topic(topic)) {
			uses = append(uses, clienttable.Sending(topic))
		}
	}
	kind := settings.GetClientType()
	for _, entry := range entries[:min(len(entries), streamTopics)] {
		poll := &apipb.ReceiveRequest{
			Topic: within.topic(entry.GetTopic()), Group: within.group(settings.GetSubscription().GetGroup()),
			Push: kind == rmqpb.ClientType_PUSH_CONSUMER || kind == rmqpb.ClientType_LITE_PUSH_CONSUMER,
		}
		if setFilter(poll, entry.GetExpression()) == nil && may(access.Consume().Topic(poll.Topic).Group(poll.Group)) {
			uses = append(uses, clienttable.Polling(poll))
		}
	}
	h.seen.Declare(from.caller(ctx, settings), uses)
}
