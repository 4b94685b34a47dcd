package members

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// consumerData is one group's part of a heartbeat.
type consumerData struct {
	Group         string             `json:"groupName"`
	Type          string             `json:"consumeType"`
	Model         string             `json:"messageModel"`
	From          string             `json:"consumeFromWhere"`
	Subscriptions []subscriptionData `json:"subscriptionDataSet"`
}

const pullConsumer = "CONSUME_ACTIVELY"

type subscriptionData struct {
	Topic       string `json:"topic"`
	Expression  string `json:"subString"`
	Type        string `json:"expressionType"`
	ClassFilter bool   `json:"classFilterMode"`
	// Version changes at each rebalance, so it is not replicated.
	Version int64 `json:"subVersion"`
}

// member converts all but the client id and the user.
func (c consumerData) member(within serve.Namespace) (*statepb.Consumer, error) {
	member := &statepb.Consumer{}
	switch {
	case strings.EqualFold(c.Model, "BROADCASTING"):
		member.Kind = statepb.ConsumerKind_CONSUMER_KIND_BROADCAST
	case c.Type == pullConsumer:
		member.Kind = statepb.ConsumerKind_CONSUMER_KIND_PULL
	}
	switch {
	// Java's pull consumers give CONSUME_FROM_LAST_OFFSET, whatever they were told.
	case c.From == "CONSUME_FROM_TIMESTAMP" || member.Kind == statepb.ConsumerKind_CONSUMER_KIND_PULL:
		member.Start = statepb.StartFrom_START_FROM_TIME
	case c.From == "CONSUME_FROM_FIRST_OFFSET":
		member.Start = statepb.StartFrom_START_FROM_FIRST
	}
	for _, subscription := range c.Subscriptions {
		if strings.HasPrefix(subscription.Topic, remoting.RetryPrefix) {
			continue
		}
		selection, err := subscription.filter()
		if err != nil {
			return nil, err
		}
		member.Subscriptions = append(member.Subscriptions, &statepb.Subscription{Topic: within.Topic(subscription.Topic), Filter: selection})
	}
	slices.SortFunc(member.Subscriptions, func(a, b *statepb.Subscription) int { return strings.Compare(a.Topic, b.Topic) })
	encoded, err := member.MarshalVT()
	member.Fingerprint = xxhash.Sum64(encoded)
	return member, err
}

func (s subscriptionData) filter() (*statepb.Filter, error) {
	switch {
	case s.ClassFilter:
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "the filter of topic %s is a Java class, which Ferry does not run; use tags or SQL92", fault.Quote(s.Topic))
	case s.Type == "SQL92":
		return filter.Of(&apipb.ReceiveRequest{SqlFilter: &s.Expression})
	case s.Type == "TAG" || s.Type == "": // Go leaves the type empty if its application does.
		return filter.Of(&apipb.ReceiveRequest{TagFilter: s.Expression})
	}
	return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "the filter of topic %s has the type %s; use TAG or SQL92", fault.Quote(s.Topic), fault.Quote(s.Type))
}

// checkFilter lets a Java consumer with bad SQL fail as it starts. It needs no leader.
func checkFilter(call *serve.Call) (*remoting.Frame, error) {
	var body struct {
		Group        string           `json:"group"`
		Subscription subscriptionData `json:"subscriptionData"`
	}
	if err := call.JSON(&body); err != nil {
		return nil, err
	}
	if _, err := call.AdmitLocal(access.Consume().Topic(call.Namespace.Topic(body.Subscription.Topic)).Group(call.Namespace.Group(body.Group))); err != nil {
		return nil, err
	}
	_, err := body.Subscription.filter()
	return nil, err
}
