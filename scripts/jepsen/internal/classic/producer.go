package classic

import (
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// Decision is a transaction listener's answer.
type Decision = remoting.SysFlag

// The decisions.
const (
	Undecided Decision = 0
	Commit             = remoting.TransactionCommit
	Rollback           = remoting.TransactionRollback
)

// Producer is a process with one producer.
type Producer struct {
	*Client
	group, topic string
	check        func(id string) Decision
}

// NewProducer starts a producer of a topic. check answers the broker's transaction checks, from any goroutine.
func NewProducer(config wire.Config, id, group, topic string, check func(id string) Decision) *Producer {
	p := &Producer{group: group, topic: topic, check: check}
	p.Client = newClient(config, id, p.onRequest)
	p.route(topic)
	heartbeat := newFrame(remoting.Heartbeat, marshal(object{"clientID": id, "producerDataSet": []object{{"groupName": group}}, "consumerDataSet": []object{}}))
	p.keepHeartbeats(func() { p.tellAll("heartbeat", heartbeat) })
	return p
}

// Send sends a message or a batch, and reports whether it was acknowledged.
func (p *Producer) Send(messages []call.Message) bool {
	_, sent := p.send(p.group, newOutgoing(p.config.Seed, p.topic, messages))
	return sent
}

// SendSelected sends to the queue that a hash selects. Such a send has one try.
func (p *Producer) SendSelected(hash int, messages []call.Message) bool {
	queues := p.route(p.topic).Writable(p.topic)
	if len(queues) == 0 {
		return false
	}
	_, err := p.try(p.group, newOutgoing(p.config.Seed, p.topic, messages), queues[hash%len(queues)], callTimeout)
	return err == nil
}

// SendDelayed sends a timer. A delay of 1 s goes as the first delay level, and any other in one of 5.x's two forms.
func (p *Producer) SendDelayed(message call.Message, delay time.Duration) {
	message.Due = time.UnixMilli(time.Now().Add(delay).UnixMilli())
	out := newOutgoing(p.config.Seed, p.topic, []call.Message{message})
	switch {
	case delay == time.Second:
		out.properties[remoting.PropertyDelayLevel] = "1"
	case p.intN(2) == 0:
		out.properties[remoting.PropertyTimerDelayMs] = strconv.FormatInt(delay.Milliseconds(), 10)
	default:
		out.properties[remoting.PropertyTimerDeliverMs] = strconv.FormatInt(message.Due.UnixMilli(), 10)
	}
	p.send(p.group, out)
}

// Transaction is an acknowledged half message.
type Transaction struct {
	id string
	// fields name it to the broker.
	fields []any
}

// SendHalf sends a half message and then its decision, which gets no reply. It returns nil if the send failed.
func (p *Producer) SendHalf(message call.Message, decision Decision) *Transaction {
	message.Half = true
	out := newOutgoing(p.config.Seed, p.topic, []call.Message{message})
	out.sysFlag |= remoting.TransactionHalf
	out.properties[remoting.PropertyTransaction], out.properties[remoting.PropertyProducerGroup] = "true", p.group
	got, sent := p.send(p.group, out)
	if !sent {
		return nil
	}
	_, offset, _ := remoting.ParseOffsetID(got.fields.Get("msgId")) // With a bad id, the broker ends nothing.
	t := &Transaction{id: message.ID, fields: []any{
		"transactionId", got.fields.Get("transactionId"), "commitLogOffset", offset, "tranStateTableOffset", got.fields.Get("queueOffset"), "fromTransactionCheck", false,
	}}
	_ = p.end(t, p.addressOf(got.broker), decision, true)
	return t
}

// End repeats a decision, and reports whether the broker answered. The Java client never asks for an answer.
// Any node will do, since the half message's broker name may have gone with its node.
func (p *Producer) End(t *Transaction, decision Decision) bool {
	code := remoting.CodeOf(p.end(t, p.pickNameServer(), decision, false))
	return code != -1 && code != remoting.Unavailable
}

func (p *Producer) end(t *Transaction, address string, decision Decision, oneway bool) error {
	e := exchange{name: "end", request: call.End{ID: t.id, Commit: decision == Commit}, address: address, oneway: oneway}
	if oneway {
		e.name = "end-oneway"
	}
	e.frame = newFrame(remoting.EndTransaction, nil,
		append([]any{"producerGroup", p.group, "topic", p.topic, "msgId", t.id, "commitOrRollback", int32(decision)}, t.fields...)...)
	return p.do(e)
}

// onRequest answers a check at the node that asked.
func (p *Producer) onRequest(address string, request *remoting.Frame) {
	var record remoting.Message
	if _, err := record.Parse(request.Body); err != nil || request.Code != remoting.CheckTransaction {
		return
	}
	half, err := decode(record)
	if err != nil || record.Properties.Get(remoting.PropertyProducerGroup) != p.group {
		return
	}
	asked := request.Fields.Get
	p.note("check-back", call.CheckBack{Message: half.placed.Message, Transaction: asked("transactionId")})
	t := &Transaction{id: half.placed.ID, fields: []any{
		"transactionId", asked("transactionId"), "commitLogOffset", asked("commitLogOffset"), "tranStateTableOffset", asked("tranStateTableOffset"), "fromTransactionCheck", true,
	}}
	p.tasks.Go(func() { _ = p.end(t, address, p.check(t.id), true) })
}
