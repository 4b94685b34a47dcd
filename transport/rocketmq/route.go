package rocketmq

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

func (h *handler) QueryRoute(ctx context.Context, request *rmqpb.QueryRouteRequest) (*rmqpb.QueryRouteResponse, error) {
	to, err := targetOf(ctx, request.Topic, nil)
	if err == nil {
		err = h.auth.admitLocal(ctx, request, access.Any().Topic(to.topic))
	}
	var queues []*rmqpb.MessageQueue
	if err == nil {
		h.noteArrival(ctx)
		queues, err = h.route(ctx, to, request.Topic, request.Endpoints)
	}
	h.problems.refused(ctx, problemRoute, err)
	return &rmqpb.QueryRouteResponse{Status: h.status(err), MessageQueues: h.promptByRoute(ctx, queues)}, nil
}

// QueryAssignment gives every consumer the whole route. Leases distribute the messages, so
// there is no rebalancing when consumers come and go.
func (h *handler) QueryAssignment(ctx context.Context, request *rmqpb.QueryAssignmentRequest) (*rmqpb.QueryAssignmentResponse, error) {
	from, err := targetOf(ctx, request.Topic, request.Group)
	if err == nil {
		err = h.auth.admitLocal(ctx, request, from.consuming())
	}
	if err == nil {
		h.awaitFirstSync(ctx)
		_, err = h.broker.GroupConfig(ctx, from.group)
	}
	var queues []*rmqpb.MessageQueue
	if err == nil {
		queues, err = h.route(ctx, from, request.Topic, request.Endpoints)
	}
	h.problems.refused(ctx, problemRoute, err)
	response := &rmqpb.QueryAssignmentResponse{Status: h.status(err)}
	for _, queue := range queues {
		response.Assignments = append(response.Assignments, &rmqpb.Assignment{MessageQueue: queue})
	}
	return response, nil
}

// route returns at least one queue, or an error. Every queue serves the whole topic. The
// route is the same whichever node answers, leads or is down.
func (h *handler) route(ctx context.Context, to target, topic *rmqpb.Resource, requested *rmqpb.Endpoints) ([]*rmqpb.MessageQueue, error) {
	topicType, err := h.broker.TopicType(ctx, to.topic)
	if err != nil {
		return nil, err
	}
	caller := clientOf(ctx)
	entry, err := accessPoint(requested, caller.authority)
	if err != nil {
		return nil, err
	}
	if caller.CallsDeadAddresses && len(entry.Addresses) > 1 {
		h.problems.report(ctx, problemAccessPoint, fmt.Errorf(
			"its access point has %d addresses, and it goes on calling one that is down; give it one name for all nodes, or a load balancer", len(entry.Addresses)))
	}
	accepted := acceptedTypes(topicType, caller.Traits)
	var queues []*rmqpb.MessageQueue
	for i, endpoints := range h.endpoints.endpointsFor(ctx, caller, entry) {
		queues = append(queues, &rmqpb.MessageQueue{
			Topic:              topic,
			Permission:         rmqpb.Permission_READ_WRITE,
			Broker:             &rmqpb.Broker{Name: "ferry-" + strconv.Itoa(i), Endpoints: endpoints},
			AcceptMessageTypes: accepted,
		})
	}
	return queues, nil
}

// acceptedTypes omits the message types that the library does not know. The result may be empty.
func acceptedTypes(topicType apipb.TopicType, library *clients.Traits) []rmqpb.MessageType {
	types := typesOf(topicType)
	if topicType == apipb.TopicType_TOPIC_TYPE_PRIORITY && library.LowestPriorityIsNormal {
		types = append(types, rmqpb.MessageType_NORMAL)
	}
	return slices.DeleteFunc(types, func(t rmqpb.MessageType) bool {
		return t == rmqpb.MessageType_LITE && !library.KnowsLite || t == rmqpb.MessageType_PRIORITY && !library.KnowsPriority
	})
}

func typesOf(topicType apipb.TopicType) []rmqpb.MessageType {
	switch topicType {
	case apipb.TopicType_TOPIC_TYPE_NORMAL:
		return []rmqpb.MessageType{rmqpb.MessageType_NORMAL}
	case apipb.TopicType_TOPIC_TYPE_FIFO:
		return []rmqpb.MessageType{rmqpb.MessageType_FIFO}
	case apipb.TopicType_TOPIC_TYPE_DELAY:
		return []rmqpb.MessageType{rmqpb.MessageType_DELAY}
	case apipb.TopicType_TOPIC_TYPE_TRANSACTION:
		return []rmqpb.MessageType{rmqpb.MessageType_TRANSACTION}
	case apipb.TopicType_TOPIC_TYPE_LITE:
		return []rmqpb.MessageType{rmqpb.MessageType_LITE}
	case apipb.TopicType_TOPIC_TYPE_PRIORITY:
		return []rmqpb.MessageType{rmqpb.MessageType_PRIORITY}
	default:
		return []rmqpb.MessageType{
			rmqpb.MessageType_NORMAL, rmqpb.MessageType_FIFO, rmqpb.MessageType_DELAY,
			rmqpb.MessageType_TRANSACTION, rmqpb.MessageType_LITE, rmqpb.MessageType_PRIORITY,
		}
	}
}
