package mqadmin

import (
	"cmp"
	"math"
	"strings"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// otherVersion stands for a client that has none of RocketMQ's numbers. Tools show it as HIGHER_VERSION.
const otherVersion = math.MaxInt16

// clientCalls shows who is connected.
type clientCalls struct{ broker *broker.Broker }

type connection struct {
	ClientID string `json:"clientId"`
	Address  string `json:"clientAddr"`
	Language string `json:"language"`
	Version  int32  `json:"version"`
}

type subscription struct {
	Topic      string   `json:"topic"`
	Expression string   `json:"subString"`
	Type       string   `json:"expressionType"`
	Tags       []string `json:"tagsSet"`
}

type consumerConnections struct {
	Connections   []connection            `json:"connectionSet"`
	Subscriptions map[string]subscription `json:"subscriptionTable"`
	Type          string                  `json:"consumeType"`
	Model         string                  `json:"messageModel"`
	Start         string                  `json:"consumeFromWhere"`
}

// subscribe keeps the first filter of each topic, as the table has room for no more.
func (c *consumerConnections) subscribe(namespace serve.Namespace, topic, tags, sql string) {
	shown, inside := namespace.ShownTopic(topic)
	if _, listed := c.Subscriptions[shown]; listed || !inside {
		return
	}
	entry := subscription{Topic: shown, Expression: cmp.Or(tags, "*"), Type: "TAG"}
	if sql != "" {
		entry.Expression, entry.Type = sql, "SQL92"
	} else if tags != "" {
		for tag := range strings.SplitSeq(tags, "||") {
			entry.Tags = append(entry.Tags, strings.TrimSpace(tag))
		}
	}
	c.Subscriptions[shown] = entry
}

// consumers lists a group's consumers of both protocols.
func (c clientCalls) consumers(call *serve.Call) (*remoting.Frame, error) {
	group, err := describeGroup(call, c.broker, "consumerGroup")
	if err != nil {
		return nil, err
	} else if len(group.ClientIds) == 0 {
		return nil, serve.Refuse(remoting.ConsumerOffline, "group %s has no consumer connected", fault.Quote(group.Name))
	}
	list := consumerConnections{Subscriptions: map[string]subscription{}, Type: "CONSUME_PASSIVELY", Model: "CLUSTERING", Start: "CONSUME_FROM_FIRST_OFFSET"}
	if group.Config.GetStartLatest() {
		list.Start = "CONSUME_FROM_LAST_OFFSET"
	}
	members := make(map[string]*apipb.ClassicConsumer)
	var kind apipb.ClassicKind
	for _, member := range group.Classic.GetConsumers() {
		members[member.ClientId], kind, list.Start = member, member.Kind, member.Start
		for _, read := range member.Subscriptions {
			list.subscribe(call.Namespace, read.Topic, read.Tags, read.Sql)
		}
	}
	if kind == apipb.ClassicKind_CLASSIC_KIND_PULL {
		list.Type = "CONSUME_ACTIVELY"
	} else if kind == apipb.ClassicKind_CLASSIC_KIND_BROADCAST || group.Config.GetBroadcast() {
		list.Model = "BROADCASTING"
	}
	size := listSize{memory: call.Memory(), instead: "ferry group describe"}
	for _, id := range group.ClientIds {
		if err := size.add(len(id) + rowBytes); err != nil {
			return nil, err
		}
		member := members[id]
		list.Connections = append(list.Connections, connection{id, member.GetAddress(), cmp.Or(member.GetLanguage(), "OTHER"), cmp.Or(member.GetVersion(), otherVersion)})
	}
	if len(members) < len(group.ClientIds) { // Other consumers' filters are known from their polls.
		for _, read := range group.Topics {
			for _, filter := range read.Filters {
				list.subscribe(call.Namespace, read.Topic, filter.Tags, filter.Sql)
			}
		}
	}
	return serve.ReplyJSON(list)
}

// producers lists a producer group. No grant covers one, so users see only their own connections.
func (c clientCalls) producers(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	query := &forwardpb.ProducerGroupQuery{Group: call.Namespace.Group(fields.Text("producerGroup"))}
	caller, err := admit(call, &fields, access.AnyUser)
	if err != nil {
		return nil, err
	} else if !caller.May(access.ClusterAdmin) {
		query.User = new(caller.Name())
	}
	var list []connection
	for _, producer := range c.broker.ProducersOf(call, query) {
		list = append(list, connection{producer.ClientId, producer.Address, producer.Language, producer.Version})
	}
	if len(list) == 0 {
		return nil, fault.New(apipb.Code_NOT_FOUND, "producer group %s has no connection that you may see", fault.Quote(query.Group))
	}
	return serve.ReplyJSON(map[string]any{"connectionSet": list})
}

// runningInfo relays a consumer's own report, unparsed. Since that names its topics, the caller must see them all.
func (c clientCalls) runningInfo(call *serve.Call) (*remoting.Frame, error) {
	group, err := describeGroup(call, c.broker, "consumerGroup")
	if err != nil {
		return nil, err
	}
	fields := call.Read()
	request := &forwardpb.ReportRequest{Group: group.Name, ClientId: fields.Text("clientId"), Stacks: fields.Bool("jstackEnable")}
	need := access.Admin().Group(group.Name)
	if request.Stacks || group.PartlyHidden { // A process may serve other groups too.
		need = access.ClusterAdmin
	}
	if _, err := admit(call, &fields, need); err != nil {
		return nil, err
	}
	report := c.broker.AskConsumer(call, request)
	if report == nil {
		return nil, serve.Refuse(remoting.ConsumerOffline, "no classic client %s of group %s gave a report; take its id from consumerConnection",
			fault.Quote(request.ClientId), fault.Quote(group.Name))
	}
	return &remoting.Frame{Code: int(report.Code), Remark: report.Remark, Body: report.Body}, nil
}
