package call

import "time"

// These are the calls of classic clients, which speak the remoting protocol.

// Queue is one of a topic's numbered queues, or a group's retry queue.
type Queue struct {
	Topic string `json:"topic"`
	ID    int    `json:"queue"`
}

// Retries names a group's retry topic, which has one queue for each shard.
func Retries(group string) string { return "%RETRY%" + group }

// TopicOffset is the number by which a classic client knows an offset on one of a topic's shards.
func TopicOffset(shard uint32, offset int64) int64 { return int64(shard)<<56 | offset }

// Placed is one stored copy of a message. A classic send is not idempotent, so an id may have several.
type Placed struct {
	Message
	// Topic is the message's own, even if it came from a retry queue.
	Topic string `json:"topic"`
	// TopicOffset is as from the function of that name.
	TopicOffset int64 `json:"topic_offset"`
	// QueueOffset counts in the queue that the call named, or else in OtherQueue. A retry's receipt
	// has that if an earlier try stored the message.
	QueueOffset int64 `json:"queue_offset"`
	OtherQueue  *int  `json:"other_queue,omitempty"`
}

// Try is one try of a send. It is answered by a []Placed, which is empty for timers and half messages.
type Try struct {
	Queue
	Messages []Message `json:"messages"`
}

// Pull is answered by a Pulled.
type Pull struct {
	Queue
	Group  string `json:"group"`
	Offset int64  `json:"offset"`
	// Assignment identifies one spell for which a push consumer has the queue. It is 0 for a lite pull.
	Assignment int64 `json:"assignment,omitempty"`
	// Commit is the offset that the pull commits, if above 0.
	Commit int64 `json:"commit,omitempty"`
}

// Pulled is the reply to a Pull.
type Pulled struct {
	// Moved means that the offset was out of range, and that the consumer must start again at Next.
	Moved    bool     `json:"moved,omitempty"`
	Next     int64    `json:"next"`
	Messages []Placed `json:"messages,omitempty"`
}

// Commit says that a push consumer is done with all that it pulled below an offset.
type Commit struct {
	Queue
	Group      string `json:"group"`
	Offset     int64  `json:"offset"`
	Assignment int64  `json:"assignment"`
}

// Position asks where a group goes on in a queue, and is answered by an int64.
type Position struct {
	Queue
	Group string `json:"group"`
}

// QueueEnd asks for the offset after a queue's last message, and is answered by an int64.
type QueueEnd struct{ Queue }

// Handle is an application's work on a message, from its start to its end. It is not a call, and its outcome
// is the application's.
type Handle struct {
	Group   string `json:"group"`
	Message Placed `json:"message"`
	// GRPC means that the consumer is not a classic client.
	GRPC bool `json:"grpc,omitempty"`
}

// SendBack fails a message, by the request for that or by a copy sent to the retry topic.
type SendBack struct {
	Group   string `json:"group"`
	Message Placed `json:"message"`
}

// Lock takes or renews locks, and is answered by a []Queue, those that the caller holds.
type Lock struct {
	Group  string  `json:"group"`
	Queues []Queue `json:"queues"`
}

// LockTrust is how long the Java client trusts a lock, from when the reply arrives.
const LockTrust = 30 * time.Second

// Unlock gives up locks.
type Unlock Lock

// Departure is the end of a push consumer's process. It is not a call.
type Departure struct {
	Group   string `json:"group"`
	Crashed bool   `json:"crashed,omitempty"`
}

// MembersChanged is the broker's notice to a group's members.
type MembersChanged struct {
	Group string `json:"group"`
}
