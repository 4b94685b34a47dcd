package replicas

import (
	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Service is what serves clients from the replicas. One lasts until its root stops, and outlasts the split.
type Service interface {
	// Attach hands over an open replica, the root included. Detach comes before that replica closes.
	Attach(*cluster.Node) (detach func())
	// Start follows the Attach of each replica that was open when the service was made.
	Start()
	// SetRoot comes at most once, with a catalog that is attached.
	SetRoot(catalog *cluster.Node)
	// Stop returns once the service has ended. With a cause, the root has stopped already.
	Stop(cause error)
}

// serve starts a service if there should be one, and is none. It needs mu.
func (s *Set) serve() error {
	root := s.slots[s.root].node
	if root == nil || s.service != nil || s.stopping > 0 || s.closed {
		return nil
	}
	service, err := s.config.Serve(root)
	if err != nil {
		return err
	}
	s.service = service
	for _, slot := range s.slots {
		s.attach(slot)
	}
	service.Start()
	return nil
}

// attach needs mu.
func (s *Set) attach(slot *slot) {
	if s.service != nil && slot.node != nil {
		slot.detach = s.service.Attach(slot.node)
	}
}

// opened puts a replica that was stopped back to work.
func (s *Set) opened(slot *slot, node *cluster.Node) {
	s.change(func() {
		slot.node, slot.err = node, nil
		s.attach(slot)
	})
}

// stopped returns once nothing serves from a replica, so that it can be closed.
func (s *Set) stopped(slot *slot, cause error) {
	var service Service
	s.mu.Lock()
	detach := slot.detach
	slot.node, slot.err, slot.detach = nil, cause, nil
	if slot.dir.Shard() == s.root && s.service != nil {
		service, s.service = s.service, nil
		s.stopping++
	}
	s.publish()
	s.mu.Unlock()
	if service != nil {
		service.Stop(cause)
		// The catalog may have become the root meanwhile.
		s.change(func() { s.stopping-- })
	}
	if detach != nil {
		detach()
	}
}

// switchRoot makes the catalog the root, unless it has stopped.
func (s *Set) switchRoot() (switched bool) {
	s.change(func() {
		catalog := s.slots[shardid.Catalog].node
		if switched = catalog != nil; !switched {
			return
		}
		s.root = shardid.Catalog
		s.config.SetRoot(s.root)
		if s.service != nil {
			s.service.SetRoot(catalog)
		}
	})
	return switched
}

// change makes a change under mu, publishes it, and serves if it now can.
func (s *Set) change(change func()) {
	s.mu.Lock()
	change()
	s.publish()
	err := s.serve()
	s.mu.Unlock()
	if err != nil {
		s.config.Replica.Logger.Error("this node cannot serve again", "error", err)
		s.config.Replica.Fatal(err)
	}
}
