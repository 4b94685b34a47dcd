package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ClientIDMissing refuses a call to a broadcast group that names no client.
func ClientIDMissing(group string) error {
	return fault.New(apipb.Code_BAD_REQUEST,
		"group %q is a broadcast group, which keeps a place for each client; give a client id that no other process uses", group)
}

// ClientIDShared refuses a poll of a broadcast group whose client id is not unique.
func ClientIDShared() error {
	return fault.New(apipb.Code_BAD_REQUEST, "a broadcast group keeps a place for each client; give a client id that no other process uses")
}

// ClientOfAnotherUser refuses a call for a broadcast client that another user added.
func ClientOfAnotherUser(clientID, group string) error {
	return fault.New(apipb.Code_FORBIDDEN, "client %s of group %q belongs to another user; use another client id", fault.Quote(clientID), group)
}

const fewerClients = "stop some, or take out dead ones with `ferry group forget --client` or a shorter --broadcast-timeout"

// TooManyClientsInGroup refuses clients past one broadcast group's limit.
func TooManyClientsInGroup(group string, count, limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "broadcast group %q would have %d clients, and the limit is %d; "+fewerClients, group, count, limit)
}

// TooManyClients refuses broadcast clients past the cluster's limit.
func TooManyClients(count, limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "broadcast groups would have %d clients in all, and the limit is %d; "+fewerClients, count, limit)
}

// ClientNotFound refuses a client id that a broadcast group lacks.
func ClientNotFound(group, clientID string) error {
	return fault.New(apipb.Code_NOT_FOUND, "group %q has no client %s; see `ferry group describe %s`", group, fault.Quote(clientID), group)
}

// ClientDoesNotRead refuses a broadcast client that has no cursor in a topic.
func ClientDoesNotRead(group, clientID, topic string) error {
	return fault.New(apipb.Code_NOT_FOUND, "group %q has no client %s that reads topic %q; see `ferry group describe %s`", group, fault.Quote(clientID), topic, group)
}

// NoClientReads refuses to move a broadcast group in a topic where it has no cursor.
func NoClientReads(group, topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"no client of broadcast group %q reads topic %q now, and only its clients have a place there; start one first", group, topic)
}

// NotBroadcast refuses a client id for an ordinary group.
func NotBroadcast(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q is no broadcast group, so its clients share one place; name no client", group)
}

// BroadcastAndLite refuses to make one group both.
func BroadcastAndLite(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q cannot both broadcast and subscribe to lite topics; use another group, or an ordinary consumer, which reads all of a topic", group)
}

// TimeoutWithoutBroadcast refuses a broadcast timeout for an ordinary group.
func TimeoutWithoutBroadcast(group string) error {
	return fault.New(apipb.Code_BAD_REQUEST, "group %q is no broadcast group, so --broadcast-timeout would do nothing; add --broadcast", group)
}

// BroadcastFromEarliest refuses a broadcast group that starts at the oldest message.
func BroadcastFromEarliest() error {
	return fault.New(apipb.Code_BAD_REQUEST,
		"a client of a broadcast group starts where it connects; leave out --start earliest, and replay with `ferry group reset` once it runs")
}

// TooManyFiltersToShare refuses to end broadcast when one cursor could not remember every client's filter.
func TooManyFiltersToShare(group string, filters uint64) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "the clients of group %q use %d filters on one topic, and without --broadcast the limit is %d; use other groups for some",
		group, filters, limits.Filters)
}

// BacklogWouldBeLost refuses to turn broadcast on or off for a group that is behind.
func BacklogWouldBeLost(group string, backlog uint64) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %[1]q has a backlog of %[2]d, which a change of --broadcast would lose; repeat this once its consumers have caught up, "+
			"or give the backlog up with `ferry group reset %[1]s --topic TOPIC --to latest`", group, backlog)
}
