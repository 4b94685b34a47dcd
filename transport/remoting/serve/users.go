package serve

import "context"

// UsersAreCurrent reports whether May now reflects every change to the users. It may ask the leader.
func (c *Conn) UsersAreCurrent(ctx context.Context) bool { return c.server.config.Guard.Current(ctx) }

// Secured reports whether this node checks users and their grants.
func (c *Conn) Secured() bool { return c.server.config.Guard != nil }
