// Package serve runs the connections of classic clients, and hands each request to the
// handler of its code. It knows no request but by its Handler.
//
// A connection has a reader and a writer. The reader reserves memory for a frame before it
// reads the body, authenticates the frame, and starts its handler as Handler.Order says. It
// stops reading while too many calls or replies are queued, so TCP slows the client down.
// The writer joins the replies that are ready into one write.
//
// A call that may be oneway runs, once read, even if its connection closes. Any other call is
// cancelled then. Bad input or a panic costs one call, and a frame with no readable
// header costs its connection.
//
// Everything here is safe for concurrent use, but a Call has one owner at a time.
package serve

// The names that routes give. Clients keep them in files and in their locks, so they never change.
const (
	// ClusterName is RocketMQ's default, which scripts name.
	ClusterName = "DefaultCluster"
	// BrokerName has all the queues that consumers read.
	BrokerName = "ferry"
)
