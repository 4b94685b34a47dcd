package produce

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// producerGroupBytes is RocketMQ's limit.
	producerGroupBytes = 255
	// mostInferredGroups bounds the groups that a connection joins by its sends alone.
	mostInferredGroups = 64
)

// transactionID is what a client echoes when it ends a transaction. Only 5.x names the topic then,
// so where grants must be checked, the id has the topic too.
func transactionID(id, topic string, conn *serve.Conn) string {
	if conn.Secured() {
		return id + "@" + topic
	}
	return id
}

// joinGroup returns the sender of a half message. It also makes the connection a member of the
// group, since the first check is due long before a new client's next heartbeat.
func joinGroup(call *serve.Call, group string, from *producer) (sender string, _ error) {
	if group == "" || len(group) > producerGroupBytes || strings.ContainsFunc(group, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fault.New(apipb.Code_ILLEGAL_GROUP, "a transaction's producer group is %s; use 1 to %d letters, digits and punctuation marks", fault.Quote(group), producerGroupBytes)
	}
	group = call.Namespace.Group(group)
	client := call.Conn.Client()
	if !slices.Contains(client.Producers, group) && len(client.Producers) < mostInferredGroups {
		call.Conn.ChangeClient(func(client *serve.Client) { client.Producers = append(client.Producers, strings.Clone(group)) })
	}
	if sender = broker.GroupSender(group, cmp.Or(client.ID, from.address)); limits.CheckClientID(sender) != nil {
		sender = broker.GroupSender(group, from.address)
	}
	return sender, nil
}

// endTransaction treats a producer's own decision and its answer to a check alike.
func (h *handlers) endTransaction(call *serve.Call) (*remoting.Frame, error) {
	f := call.Read()
	id, topic, _ := strings.Cut(f.Text("transactionId"), "@")
	decision := remoting.SysFlag(f.Int32("commitOrRollback"))
	if err := f.Err(); err != nil {
		return nil, err
	}
	// The broker refuses an id of another topic, and no topic needs a grant on all.
	caller, err := call.Admit(access.Send().Topic(topic))
	if err != nil || decision != remoting.TransactionCommit && decision != remoting.TransactionRollback {
		return nil, err // A producer that has not decided is asked later.
	}
	_, err = h.broker.EndTransaction(call, &apipb.EndTransactionRequest{TransactionId: id, Topic: topic, Commit: decision == remoting.TransactionCommit})
	return nil, fault.HideHolder(err, caller.SeesHolder)
}
