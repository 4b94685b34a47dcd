// Package members serves the requests by which classic clients make themselves known and divide
// queues: heartbeats, member lists and locks. It also writes the leader's notices to consumers.
//
// Who is in a group, and who holds a lock, is replicated. This node only knows which members are
// connected to it, which the leader asks each second. Everything here is safe for concurrent use.
package members

import (
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// A lock or an unlock that came much later than its client waits would act behind its back.
const (
	lockTimeout   = time.Second
	unlockTimeout = 3 * time.Second
)

type handlers struct {
	broker   *broker.Broker
	presence *Presence
}

// Register adds the handlers. The broker must have been given the same Presence.
func Register(env serve.Env, table serve.Table, presence *Presence) {
	h := handlers{env.Broker, presence}
	table.Add(serve.Handler{Name: "Heartbeat", Serve: h.heartbeat}, remoting.Heartbeat)
	table.Add(serve.Handler{Name: "UnregisterClient", Serve: h.unregister, Order: serve.AfterQueues}, remoting.UnregisterClient)
	table.Add(serve.Handler{Name: "GetConsumerList", Serve: h.listPeers}, remoting.GetConsumerList)
	table.Add(serve.Handler{Name: "CheckClientConfig", Serve: checkFilter}, remoting.CheckClientConfig)
	// A lock must not overtake the oneway unlock before it.
	table.Add(serve.Handler{Name: "LockQueues", Serve: h.lock, Order: serve.AfterQueues, Timeout: lockTimeout}, remoting.LockQueues)
	table.Add(serve.Handler{Name: "UnlockQueues", Serve: h.unlock, Order: serve.AfterQueues, Timeout: unlockTimeout}, remoting.UnlockQueues)
}
