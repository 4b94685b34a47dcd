package state

import (
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/lite"
)

// Change says where a waiting poll may now find something. A zero field stands for every
// group, or every topic. A lite group's polls hear only of changes for their own client,
// and of those for every topic.
type Change struct {
	Topic, Group uint64
	Client       string
}

// Changes collects the changes made under the lock, so that polls are woken after it.
type Changes struct {
	pending map[Change]struct{}
	// last is in pending, unless that is empty. A command's messages mostly repeat it.
	last Change
}

// Add notes a change.
func (c *Changes) Add(change Change) {
	if len(c.pending) > 0 && change == c.last {
		return
	}
	if c.pending == nil {
		c.pending = make(map[Change]struct{})
	}
	c.pending[change], c.last = struct{}{}, change
}

// AddCursor notes a change for one group, or broadcast client, in one topic.
func (c *Changes) AddCursor(cursor *queue.Cursor) {
	c.Add(Change{Topic: cursor.Topic, Group: cursor.Group})
}

// AddMailbox notes a change for one lite client.
func (c *Changes) AddMailbox(box *lite.Mailbox) {
	c.Add(Change{Topic: box.Parent, Group: box.Client.Group, Client: box.Client.ID})
}

// AddEverything wakes every poll.
func (c *Changes) AddEverything() { c.Add(Change{}) }

// Take returns the changes, and forgets them.
func (c *Changes) Take() (changes []Change) {
	const few = 128
	for change := range c.pending {
		changes = append(changes, change)
	}
	// A map never shrinks, so each later entry would pay to iterate one that a burst had grown.
	if clear(c.pending); len(changes) > few {
		c.pending = nil
	}
	return changes
}
