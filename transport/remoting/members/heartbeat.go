package members

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Bounds on a heartbeat.
const (
	heartbeatProducers = 250
	heartbeatConsumers = 1000
	// producerGroupBytes is RocketMQ's limit. Ferry stores no producer group as a group of its own.
	producerGroupBytes = 255
)

const problemHeartbeat serve.Problem = "heartbeat_refused"

type heartbeatData struct {
	ClientID  string `json:"clientID"`
	Producers []struct {
		Group string `json:"groupName"`
	} `json:"producerDataSet"`
	Consumers []consumerData `json:"consumerDataSet"`
	// WithoutSubscriptions is 5.x's short form, for a broker that has said that it knows them.
	WithoutSubscriptions bool `json:"withoutSub"`
}

func (d *heartbeatData) check() error {
	if d.ClientID == "" {
		return fault.New(apipb.Code_BAD_REQUEST, "the heartbeat has no clientID; give one that no other process uses")
	}
	if len(d.Producers) > heartbeatProducers || len(d.Consumers) > heartbeatConsumers {
		return fault.New(apipb.Code_BAD_REQUEST, "the heartbeat has %d producer groups and %d consumer groups, and the limits are %d and %d; give some another instanceName",
			len(d.Producers), len(d.Consumers), heartbeatProducers, heartbeatConsumers)
	}
	for _, producer := range d.Producers {
		if len(producer.Group) > producerGroupBytes {
			return fault.New(apipb.Code_ILLEGAL_GROUP, "producer group %s has %d bytes, and the limit is %d; shorten it", fault.Quote(producer.Group), len(producer.Group), producerGroupBytes)
		}
	}
	return limits.CheckClientID(d.ClientID)
}

// heartbeat fails only if it has consumers and none is accepted. One client serves all the groups
// of a process, and without a successful heartbeat Java would use SQL filters in none of them.
func (h handlers) heartbeat(call *serve.Call) (*remoting.Frame, error) {
	var data heartbeatData
	if err := call.JSON(&data); err != nil {
		return nil, err
	}
	if err := data.check(); err != nil {
		return nil, err
	}
	call.Conn.ChangeClient(func(client *serve.Client) {
		client.ID, client.Producers = data.ClientID, nil
		for _, producer := range data.Producers {
			client.Producers = append(client.Producers, call.Namespace.Group(producer.Group))
		}
	})
	if data.WithoutSubscriptions {
		call.Conn.Seen().Heartbeat(call.Conn.Caller().Key)
		// Ferry never offers this form, but RocketMQ may have, at the same address.
		return serve.Reply(nil, "IS_SUB_CHANGE", "true"), nil
	}

	var (
		joins    []*statepb.JoinRoster
		refusals []error
		uses     []clienttable.Use
		filters  = make(map[string]groupFilters)
	)
	for _, consumer := range data.Consumers {
		if join, err := joinOf(call, data.ClientID, consumer); err != nil {
			refusals = append(refusals, err)
		} else {
			joins, filters[join.Group] = append(joins, join), consumer.filters(join.Consumer, call.Namespace)
			uses = append(uses, consumer.uses(join)...)
		}
	}
	// The connection is listed first, so that it gets the notice of its own join.
	if err := h.presence.set(call.Conn, call.Namespace, joins); err != nil {
		return nil, err
	}
	call.Conn.Seen().Declare(call.Conn.Caller(), uses)
	filtersOf(call.Conn).set(filters, call.Arrived())
	for _, join := range joins {
		if err := h.broker.JoinRoster(call, join); err != nil {
			if refusals = append(refusals, err); !mayPass(err) {
				h.presence.remove(call.Conn, join.Group)
			}
		}
	}
	if len(refusals) == len(data.Consumers) {
		return nil, cmp.Or(refusals...)
	}
	for _, err := range slices.DeleteFunc(refusals, mayPass) {
		call.Conn.Report(problemHeartbeat, err)
	}
	return nil, nil
}

func mayPass(err error) bool { return serve.CodeOf(err) == remoting.Unavailable }

func joinOf(call *serve.Call, clientID string, consumer consumerData) (*statepb.JoinRoster, error) {
	group := call.Namespace.Group(consumer.Group)
	if err := limits.CheckGroup(group); err != nil {
		return nil, err
	}
	member, err := consumer.member(call.Namespace)
	if err != nil {
		return nil, fault.New(fault.CodeOf(err), "in group %q, %v", group, err)
	}
	needs := []access.Need{access.Consume().Group(group)}
	for _, subscription := range member.Subscriptions {
		needs = append(needs, needs[0].Topic(subscription.Topic))
	}
	caller, err := call.AdmitLocal(needs...)
	member.ClientId, member.User = clientID, caller.Name()
	return &statepb.JoinRoster{Group: group, Consumer: member}, err
}

// unregister is how a Java client shuts down. Go only closes its connections.
func (h handlers) unregister(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	clientID := fields.Text("clientID")
	if err := fields.Err(); err != nil {
		return nil, err
	}
	if group := call.Namespace.Group(call.Request.Fields.Get("producerGroup")); group != "" {
		call.Conn.ChangeClient(func(client *serve.Client) {
			client.Producers = slices.DeleteFunc(client.Producers, func(other string) bool { return other == group })
		})
		// Sends are not listed by producer group. Another producer of the process is back with its next one.
		call.Conn.Seen().Forget(call.Conn.Caller().Key, func(group string) bool { return group == "" })
	}
	group := call.Namespace.Group(call.Request.Fields.Get("consumerGroup"))
	if group == "" {
		return nil, nil
	}
	caller, err := call.AdmitLocal(access.Consume().Group(group))
	if err != nil {
		return nil, err
	}
	// From here on, the leader's survey drops the member even if this call fails.
	if clientID == call.Conn.Client().ID {
		h.presence.remove(call.Conn, group)
	}
	if h.presence.heldElsewhere(call.Conn, group, clientID, caller.Name()) { // Another process has the same id.
		return nil, nil
	}
	return nil, h.broker.LeaveRoster(call, &statepb.LeaveRoster_Member{Group: group, ClientId: clientID, User: caller.Name()})
}
