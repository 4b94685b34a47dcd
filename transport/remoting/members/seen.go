package members

import (
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// uses returns a consumer's subscriptions, for the table of clients.
func (c consumerData) uses(join *statepb.JoinRoster) (uses []clienttable.Use) {
	kind := apipb.ClientKind_CLIENT_KIND_PUSH
	if c.Type == pullConsumer {
		kind = apipb.ClientKind_CLIENT_KIND_PULL
	}
	for _, subscription := range join.Consumer.Subscriptions {
		tags, sql := filter.Describe(subscription.Filter)
		uses = append(uses, clienttable.Use{Group: join.Group, Topic: subscription.Topic, Kind: kind, Filter: &clienttable.Filter{Tags: tags, SQL: sql}})
	}
	return uses
}
