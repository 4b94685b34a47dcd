package members

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// listPeers answers with the ids among which the caller divides its topics' queues. The request
// names neither the caller nor a topic.
func (h handlers) listPeers(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	group := call.Namespace.Group(fields.Text("consumerGroup"))
	if err := fields.Err(); err != nil {
		return nil, err
	}
	if _, err := call.Admit(access.Consume().Group(group)); err != nil {
		return nil, err
	}
	peers, err := h.broker.Peers(call, &forwardpb.PeersRequest{Group: group, ClientId: call.Conn.Client().ID})
	if err != nil {
		return nil, err
	}
	return replyWith(call, map[string][]string{"consumerIdList": peers.ClientIds})
}

// replyWith accounts for a reply that is large, as those of a large group are.
func replyWith(call *serve.Call, body any) (*remoting.Frame, error) {
	reply, err := serve.ReplyJSON(body)
	if err == nil && len(reply.Body) > memory.SmallBytes {
		err = call.Memory().Reserve(call, len(reply.Body), time.Now().Add(time.Second))
	}
	return reply, err
}

func (h handlers) lock(call *serve.Call) (*remoting.Frame, error) {
	granted, err := h.changeLocks(call, false)
	if err != nil {
		return nil, err
	}
	return replyWith(call, map[string][]remoting.Queue{"lockOKMQSet": granted})
}

func (h handlers) unlock(call *serve.Call) (*remoting.Frame, error) {
	_, err := h.changeLocks(call, true)
	return nil, err
}

// changeLocks returns the queues that are now locked, as the client named them.
func (h handlers) changeLocks(call *serve.Call, unlock bool) ([]remoting.Queue, error) {
	var body struct {
		Group    string           `json:"consumerGroup"`
		ClientID string           `json:"clientId"`
		Queues   []remoting.Queue `json:"mqSet"`
	}
	if err := call.JSON(&body); err != nil {
		return nil, err
	}
	command := &statepb.LockQueues{Group: call.Namespace.Group(body.Group), ClientId: body.ClientID, Unlock: unlock}
	type name struct {
		topic string
		id    uint32
	}
	needs, asked := []access.Need{access.Consume().Group(command.Group)}, make(map[name]remoting.Queue)
	for _, queue := range body.Queues {
		topic := call.Namespace.Topic(queue.Topic)
		switch {
		case topic == remoting.RetryPrefix+command.Group:
			topic = ""
		case topic == "" || strings.HasPrefix(topic, remoting.RetryPrefix):
			continue
		default:
			needs = append(needs, needs[0].Topic(topic))
		}
		// A negative id becomes one that no topic has.
		command.Queues = append(command.Queues, &statepb.QueueName{Topic: topic, Id: uint32(queue.ID)})
		asked[name{topic, uint32(queue.ID)}] = queue
	}
	caller, err := call.Admit(slices.Compact(needs)...)
	switch command.User = caller.Name(); {
	case err != nil:
		return nil, err
	// Some orderly consumers read no queue without its lock even when they broadcast, and then each must read all.
	case !unlock && h.presence.broadcasts(call.Conn, command.Group):
		return body.Queues, nil
	}
	if err := cmp.Or(limits.CheckGroup(command.Group), limits.CheckClientID(body.ClientID)); err != nil {
		return nil, err
	}
	if command.Process = processOf(call, body.Group, body.ClientID); !h.presence.mayLock(call.Conn, command) {
		return nil, nil
	}
	locked, err := h.broker.LockQueues(call, command)
	var granted []remoting.Queue
	for _, queue := range locked {
		granted = append(granted, asked[name{queue.Topic, queue.Id}])
	}
	return granted, err
}
