package pop

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	modePop  = "POP"
	modePull = "PULL"
	// wholeTopic is the queue id that stands for every queue.
	wholeTopic = -1
)

type assignment struct {
	Queue remoting.Queue `json:"messageQueue"`
	Mode  string         `json:"mode"`
}

type assignments struct {
	// List is nil to have the client keep what it has, and ask again in a second.
	List *[]assignment `json:"messageQueueAssignments"`
}

// assign has every clustering consumer pop the whole topic, so none is ever rebalanced. Java's
// orderly and broadcasting consumers do not ask, and divide the queues themselves.
func (h *handlers) assign(call *serve.Call) (*remoting.Frame, error) {
	var request struct {
		Topic string `json:"topic"`
		Group string `json:"consumerGroup"`
		Model string `json:"messageModel"`
	}
	if err := call.JSON(&request); err != nil {
		return nil, err
	}
	from, list := sourceOf(call, request.Topic, request.Group), []assignment{}
	if from.isRetryTopic() { // Retries come with the pops of their own topics.
		return serve.ReplyJSON(assignments{&list})
	}
	if err := cmp.Or(limits.CheckTopic(from.topic), limits.CheckGroup(from.group)); err != nil {
		return nil, err
	}
	if _, err := call.AdmitLocal(from.need()); err != nil {
		return nil, err
	}
	add := func(id int32, mode string) {
		list = append(list, assignment{remoting.Queue{Broker: serve.BrokerName, Topic: request.Topic, ID: id}, mode})
	}
	switch {
	case request.Model == "BROADCASTING":
		queues, err := h.broker.Queues(call, &forwardpb.QueuesRequest{Topic: from.topic})
		if err != nil {
			return nil, err
		}
		for _, queue := range queues.Queues {
			add(int32(queue.Queue), modePull)
		}
	case slices.Contains(call.Conn.Client().Consumers, from.group):
		add(wholeTopic, modePop)
	default:
		// A heartbeat starts a new group where its consumeFromWhere says, which is also what a pop's
		// initMode says. So no pop may come first.
		return serve.ReplyJSON(assignments{})
	}
	return serve.ReplyJSON(assignments{&list})
}

// setMode accepts mqadmin's setConsumeMode, and has nothing to store. A consumer chooses for itself,
// with setClientRebalance, and a group may have both kinds.
func setMode(call *serve.Call) (*remoting.Frame, error) {
	var request struct {
		Topic string `json:"topic"`
		Group string `json:"consumerGroup"`
		Mode  string `json:"mode"`
	}
	if err := call.JSON(&request); err != nil {
		return nil, err
	} else if request.Mode != modePop && request.Mode != modePull {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "the consume mode is %s; use %s or %s", fault.Quote(request.Mode), modePop, modePull)
	}
	from := sourceOf(call, request.Topic, request.Group)
	_, err := call.Admit(access.Admin().Topic(from.topic).Group(from.group))
	return nil, cmp.Or(limits.CheckTopic(from.topic), limits.CheckGroup(from.group), err)
}
