package state

import (
	"iter"
	"maps"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Each client of a broadcast group draws an id, and has cursors under it as a group does.
// So leases, order, filters and retention need no rules of their own, a send does no work
// for any client, and one client's handle names nothing of another's.

// The most clients of one broadcast group, and of all. Replicas must agree on these.
const (
	ClientsInGroup   = 5_000
	ClientsInCluster = 50_000
)

// BroadcastClient is one client of a broadcast group.
type BroadcastClient struct {
	*statepb.BroadcastClient
	// ActiveClock is the time of the client's last command. It is not replicated, and apply
	// never reads it. It lets the leader count acks, which name no client, as signs of life.
	ActiveClock int64
}

// BroadcastClients is the clients of all broadcast groups, in memory and written through
// to the KV store.
type BroadcastClients struct {
	ByID map[uint64]*BroadcastClient

	kv *kv.Store
	// byGroup has each group that has clients, with them by client id.
	byGroup map[uint64]*btree.Map[string, *BroadcastClient]
}

// loadBroadcastClients counts every client as active at clock.
func loadBroadcastClients(store *kv.Store, clock int64) BroadcastClients {
	c := BroadcastClients{kv: store, ByID: make(map[uint64]*BroadcastClient), byGroup: make(map[uint64]*btree.Map[string, *BroadcastClient])}
	kv.ScanValues(store, kv.TableBroadcastClients.Key(), func(stored *statepb.BroadcastClient) {
		c.list(&BroadcastClient{BroadcastClient: stored, ActiveClock: clock})
	})
	return c
}

func (c BroadcastClients) list(client *BroadcastClient) {
	if c.byGroup[client.GroupId] == nil {
		c.byGroup[client.GroupId] = &btree.Map[string, *BroadcastClient]{}
	}
	c.byGroup[client.GroupId].Set(client.ClientId, client)
	c.ByID[client.Id] = client
}

// Put adds a client, or stores a change to it.
func (c BroadcastClients) Put(client *BroadcastClient) {
	c.list(client)
	c.kv.Write(kv.TableBroadcastClients.Key().Uint(client.Id), client.BroadcastClient)
}

// Remove undoes Put.
func (c BroadcastClients) Remove(client *BroadcastClient) {
	c.kv.Delete(kv.TableBroadcastClients.Key().Uint(client.Id))
	delete(c.ByID, client.Id)
	if c.byGroup[client.GroupId].Delete(client.ClientId); c.Count(client.GroupId) == 0 {
		delete(c.byGroup, client.GroupId)
	}
}

// Get returns nil for a client that is not in the group.
func (c BroadcastClients) Get(group uint64, clientID string) (client *BroadcastClient) {
	if clients := c.byGroup[group]; clients != nil {
		client, _ = clients.Get(clientID)
	}
	return client
}

// Of lists a group's clients in order of client id.
func (c BroadcastClients) Of(group uint64) []*BroadcastClient {
	if clients := c.byGroup[group]; clients != nil {
		return clients.Values()
	}
	return nil
}

// Count is how many clients a group has.
func (c BroadcastClients) Count(group uint64) int {
	if clients := c.byGroup[group]; clients != nil {
		return clients.Len()
	}
	return 0
}

// Groups yields the groups that have clients, in no fixed order.
func (c BroadcastClients) Groups() iter.Seq[uint64] { return maps.Keys(c.byGroup) }

// NameOf is the client id behind a cursor's Group, or empty if the cursor is a group's own.
func (c BroadcastClients) NameOf(id uint64) string {
	if client := c.ByID[id]; client != nil {
		return client.ClientId
	}
	return ""
}

// CheckRoom refuses some more clients of a group if that would pass a limit.
func (c BroadcastClients) CheckRoom(group *statepb.Group, added int) error {
	if count := c.Count(group.Id) + added; count > ClientsInGroup {
		return refusal.TooManyClientsInGroup(group.Name, count, ClientsInGroup)
	}
	if count := len(c.ByID) + added; count > ClientsInCluster {
		return refusal.TooManyClients(count, ClientsInCluster)
	}
	return nil
}

// Find returns the client that a user's call is for, or nil and no error if the call may add it.
func (c BroadcastClients) Find(group *statepb.Group, clientID, user string) (*BroadcastClient, error) {
	client := c.Get(group.Id, clientID)
	switch {
	case clientID == "":
		return nil, refusal.ClientIDMissing(group.Name)
	case client == nil:
		return nil, c.CheckRoom(group, 1)
	case user != "" && client.User != "" && user != client.User:
		return nil, refusal.ClientOfAnotherUser(clientID, group.Name)
	}
	return client, nil
}

// FindPolling is Find for a poll.
func (c BroadcastClients) FindPolling(group *statepb.Group, poll *statepb.Lease) (*BroadcastClient, error) {
	switch {
	case poll.GetLite():
		return nil, refusal.BroadcastAndLite(group.Name)
	case poll.SharedId:
		return nil, refusal.ClientIDShared()
	}
	return c.Find(group, poll.Holder, poll.User)
}

// ClientCursor returns a broadcast client's cursor in a topic. If there is none, it checks
// that one would fit, and returns where it would start. The client and the topic are nil
// if the poll creates them.
func (v *View) ClientCursor(group *statepb.Group, client *BroadcastClient, topic *statepb.Topic) (cursor *queue.Cursor, start uint64, err error) {
	if client != nil {
		if cursor := v.Queues.Cursor(client.Id, topic.GetId()); cursor != nil {
			return cursor, 0, nil
		}
	}
	needed := 1
	if !v.Queues.Tied(group.Id, topic.GetId()) {
		needed++
	}
	if err := v.CheckRoomForCursors(needed); err != nil || topic == nil {
		return nil, 0, err
	}
	index := v.Queues.Index(topic.Id)
	if client == nil {
		return nil, index.Next(), nil
	}
	// A client need not name its topics before it polls them, so it starts at what followed its join.
	joined, err := index.SearchSince(client.Since)
	forgotten, _ := v.Queues.Start(client.GroupId, topic.Id)
	left, _ := v.Queues.Start(client.Id, topic.Id)
	return nil, max(joined, forgotten, left), err
}
