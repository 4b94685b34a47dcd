package fsm

import (
	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// broadcastClient is one client of a broadcast group.
type broadcastClient struct {
	*statepb.BroadcastClient
	// activeClock is when a command last came from it. It is not replicated, and apply
	// never reads it: it tells the leader of acks, which name no client.
	activeClock int64
}

// audience is the clients of the broadcast groups, all in memory and written through
// to the keyed store.
type audience struct {
	keyed *kv.Store
	byID  map[uint64]*broadcastClient
	// byGroup has each group that has any, with its clients by client id.
	byGroup map[uint64]*btree.Map[string, *broadcastClient]
}

// loadAudience counts every client as active at clock.
func loadAudience(keyed *kv.Store, clock int64) audience {
	a := audience{keyed: keyed, byID: make(map[uint64]*broadcastClient), byGroup: make(map[uint64]*btree.Map[string, *broadcastClient])}
	keyed.ScanPrefix(kv.TableBroadcastClients.Key(), func(_ kv.Key, value []byte) bool {
		client := &broadcastClient{BroadcastClient: &statepb.BroadcastClient{}, activeClock: clock}
		keyed.Fail(client.UnmarshalVT(value))
		a.list(client)
		return true
	})
	return a
}

func (a audience) list(client *broadcastClient) {
	if a.byGroup[client.GroupId] == nil {
		a.byGroup[client.GroupId] = &btree.Map[string, *broadcastClient]{}
	}
	a.byGroup[client.GroupId].Set(client.ClientId, client)
	a.byID[client.Id] = client
}

// put adds a client, or stores a change to it.
func (a audience) put(client *broadcastClient) {
	a.list(client)
	a.keyed.Write(kv.TableBroadcastClients.Key().Uint(client.Id), client.BroadcastClient)
}

func (a audience) remove(client *broadcastClient) {
	a.keyed.Delete(kv.TableBroadcastClients.Key().Uint(client.Id))
	delete(a.byID, client.Id)
	if a.byGroup[client.GroupId].Delete(client.ClientId); a.count(client.GroupId) == 0 {
		delete(a.byGroup, client.GroupId)
	}
}

// get returns nil for a client that is not in the group.
func (a audience) get(group uint64, clientID string) (client *broadcastClient) {
	if clients := a.byGroup[group]; clients != nil {
		client, _ = clients.Get(clientID)
	}
	return client
}

// of lists a group's clients in order of client id.
func (a audience) of(group uint64) []*broadcastClient {
	if clients := a.byGroup[group]; clients != nil {
		return clients.Values()
	}
	return nil
}

func (a audience) count(group uint64) int {
	if clients := a.byGroup[group]; clients != nil {
		return clients.Len()
	}
	return 0
}

// nameOf is the client id behind a cursor's id, or empty if that is a group's.
func (a audience) nameOf(id uint64) string {
	if client := a.byID[id]; client != nil {
		return client.ClientId
	}
	return ""
}
