package members

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

func everyone(*membership) bool { return true }

// Connected describes the connections of a group's members. It names each topic that they share once, to keep
// the answer small, under the member whose heartbeat came last.
func (p *Presence) Connected(group string) (consumers []*apipb.ClassicConsumer) {
	var heard []membership
	p.where(group, func(m *membership) bool {
		heard = append(heard, *m) // A heartbeat may change it once the table is unlocked.
		return false
	})
	slices.SortFunc(heard, func(a, b membership) int { return b.last.Compare(a.last) })
	named := make(map[string]bool)
	for _, m := range heard {
		library := m.conn.Library()
		consumer := &apipb.ClassicConsumer{
			ClientId: m.clientID, User: m.user, Address: m.conn.RemoteAddr().String(), Language: strings.ToValidUTF8(library.Language, ""), Version: int32(library.Version),
		}
		for _, subscription := range m.join.GetConsumer().GetSubscriptions() {
			if topic := subscription.Topic; !named[topic] && m.kind != statepb.ConsumerKind_CONSUMER_KIND_BROADCAST {
				named[topic], consumer.Subscriptions = true, append(consumer.Subscriptions, &apipb.ClassicSubscription{Topic: topic})
			}
		}
		consumers = append(consumers, consumer)
	}
	return consumers
}

// Rebalance tells the members of some groups to ask for their lists again.
func (p *Presence) Rebalance(ctx context.Context, groups []string) {
	for _, group := range groups {
		for _, m := range p.where(group, everyone) {
			shown, _ := m.namespace.ShownGroup(group)
			m.notify(ctx, access.Consume().Group(group), remoting.NewFrame(remoting.ConsumersChanged, nil, "consumerGroup", shown))
		}
	}
}

// Reposition tells push consumers of a reset, and returns their ids.
func (p *Presence) Reposition(ctx context.Context, notice *forwardpb.Reposition) (told []string) {
	// A group's members are nearly always in one namespace.
	frames := make(map[serve.Namespace]*remoting.Frame)
	for _, m := range p.where(notice.Group, func(m *membership) bool { return slices.Contains(notice.ClientIds, m.clientID) }) {
		if frames[m.namespace] == nil {
			frames[m.namespace] = resetFrame(notice, m.namespace)
		}
		if m.notify(ctx, access.Consume().Topic(notice.Topic).Group(notice.Group), frames[m.namespace]) {
			told = append(told, m.clientID)
		}
	}
	return told
}

func resetFrame(notice *forwardpb.Reposition, within serve.Namespace) *remoting.Frame {
	group, _ := within.ShownGroup(notice.Group)
	topic, _ := within.ShownTopic(notice.Topic)
	offsets := make(remoting.QueueMap[uint64])
	for id, offset := range notice.Offsets {
		offsets[remoting.Queue{Broker: serve.BrokerName, Topic: topic, ID: int32(id)}] = offset
	}
	body, _ := remoting.Marshal(map[string]any{"offsetTable": offsets}) // Names and numbers always encode.
	return remoting.NewFrame(remoting.ResetClientOffset, body, "topic", topic, "group", group, "timestamp", strconv.FormatInt(notice.TimeMs, 10), "isForce", "true")
}

// notify queues a request for a client that still has a grant, and reports whether it did. It
// does not wait, so a client that reads nothing delays no other.
func (m *membership) notify(ctx context.Context, need access.Need, request *remoting.Frame) bool {
	select {
	case <-m.conn.Done():
		return false
	default:
	}
	if !m.conn.May(need) {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	err := m.conn.Oneway(ctx, request)
	return err == nil || errors.Is(err, context.Canceled)
}
