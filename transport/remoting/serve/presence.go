package serve

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Client is what a connection's heartbeats have said. Its slices must not be changed.
type Client struct {
	ID string
	// Producers and Consumers are the whole names of groups.
	Producers, Consumers []string
}

// presence is the state that handlers keep for a connection.
type presence struct {
	client atomic.Pointer[Client]
	values sync.Map

	mu      sync.Mutex
	onClose []func()
	closed  bool
}

// Client is zero until a heartbeat has come.
func (p *presence) Client() Client {
	if client := p.client.Load(); client != nil {
		return *client
	}
	return Client{}
}

// ChangeClient gives a function a copy to change, and stores the result.
func (p *presence) ChangeClient(change func(*Client)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	client := p.Client()
	client.Producers, client.Consumers = slices.Clone(client.Producers), slices.Clone(client.Consumers)
	change(&client)
	p.client.Store(&client)
}

// OnClose has a function called once the connection has closed, has left the registry, and all its
// calls have ended. If that has happened, it is called at once.
func (p *presence) OnClose(then func()) {
	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.onClose = append(p.onClose, then)
	}
	p.mu.Unlock()
	if closed {
		then()
	}
}

func (p *presence) runCloseHooks() {
	p.mu.Lock()
	hooks := p.onClose
	p.onClose, p.closed = nil, true
	p.mu.Unlock()
	for _, hook := range hooks {
		hook()
	}
}

type stateKey[T any] struct{}

// StateOf returns a connection's one value of a type. If there is none, it keeps what create returns.
// Two calls that race may both create one, and then both get the same.
func StateOf[T any](conn *Conn, create func() *T) *T {
	state, found := conn.values.Load(stateKey[T]{})
	if !found {
		state, _ = conn.values.LoadOrStore(stateKey[T]{}, create())
	}
	return state.(*T)
}
