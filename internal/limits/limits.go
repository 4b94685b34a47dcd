// Package limits names the bounds on messages, requests, topics and groups, and
// checks input against them before it is proposed. It has no state.
package limits

import "time"

// Bounds on a message and a request.
const (
	BodyBytes    = 4 << 20
	RequestBytes = 8 << 20
	// CommandBytes leaves room for what the broker adds to the largest request.
	CommandBytes = RequestBytes + 1<<20
	// FrameBytes is the largest gRPC message that the client port reads. It is
	// above RequestBytes so that a request just too large gets a status code.
	FrameBytes = 2 * RequestBytes
	// RequestParts bounds the nested messages of a request, and RequestItems its
	// map entries and the elements of its other lists. Each takes 2 bytes to send
	// and up to 300 to hold, so they are counted before the request is decoded.
	RequestParts = 1 << 16
	RequestItems = 1 << 18
	// StreamedBytes bounds a request on a stream, which is kept while that is open.
	StreamedBytes = 1 << 20
	// ReplyBytes ends a receive or a page. Either holds at least one message.
	ReplyBytes = 4 << 20
	// FileBytes bounds a file of messages, which is held while it is checked and sent.
	FileBytes = 512 << 20
	// Batch is the most messages in one receive, ack or page.
	Batch = 1000
	// ClientBatch is the most in one send, or in an ack from a RocketMQ client. That
	// many, with their nested messages, are within RequestParts.
	ClientBatch = 10_000
	Properties  = 128
	// PropertyBytes covers the properties, tag and keys.
	PropertyBytes = 16 << 10
	// TraceBytes covers the sender's host and the trace context, which a client adds by itself.
	TraceBytes        = 32 << 10
	MessageIDBytes    = 128
	MessageGroupBytes = 63
	LiteTopicBytes    = 64
	// ClientIDBytes holds the longest host name, and what the clients add to it.
	ClientIDBytes = 512
	// HighestPriority is the level of every priority from there up.
	HighestPriority = 9
	// SmallFrameBytes is the largest message, as stored, that goes to a client with gRPC's
	// default limit of 4 MiB. The rest is for what a delivery adds: names, a handle and a digest.
	SmallFrameBytes = 4<<20 - 1<<10
)

// PageSize is the size of a page for which a caller has asked. Zero asks for the largest.
func PageSize(asked uint32) int {
	if asked == 0 {
		return Batch
	}
	return int(min(asked, Batch))
}

// Bounds on a filter.
const (
	// Filters is how many one group may use on one topic. Replicas must agree on it.
	Filters    = 64
	FilterTags = 4096
	SQLBytes   = 64 << 10
	// SQLDepth counts the parentheses and NOTs around a term.
	SQLDepth = 256
	// SQLSearches bounds CONTAINS, the one test whose work follows the length of a property.
	SQLSearches = 300
)

// Bounds on topics and groups.
const (
	TopicNameBytes = 127
	GroupNameBytes = 120
	Topics         = 50_000
	Groups         = 50_000
	// Cursors is the most pairs of a group and a topic that it is tied to.
	Cursors      = 200_000
	Attempts     = 10_000
	BackoffSteps = 64
	LiteQuota    = 100_000
	// Queues is the most that classic clients see in a topic. An index entry has no room for more.
	Queues = 1000
	// LiteTopics is for each parent topic, and the next two for the cluster.
	LiteTopics        = 10_000_000
	LiteSubscriptions = 1_000_000
	Transactions      = 250_000
)

// Bounds on time.
const (
	ShortestInvisible = 100 * time.Millisecond
	LongestInvisible  = 12 * time.Hour
	LongestHold       = 7 * 24 * time.Hour
	LongestPoll       = 60 * time.Second
	// LongestCheckAfter bounds a transaction's own wait before its first check.
	LongestCheckAfter = time.Hour
	// LongestDuration bounds every setting, so that no sum of times overflows.
	LongestDuration = 100 * 365 * 24 * time.Hour
)

// DeadLetterPrefix and a group's name make the name of its dead-letter topic.
const DeadLetterPrefix = "%DLQ%"
