package source

import (
	"context"
	"fmt"
	"strconv"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	// pullMessages is what a request asks for. A broker gives at most 32 by default.
	pullMessages = 256
	// queryQueue is the request for a queue's index entries.
	queryQueue = 321
)

// Read visits a queue's messages in [from, to), in order. It passes over those that retention
// has deleted. A visitor may keep a message.
func (b *Broker) Read(ctx context.Context, queue Queue, from, to uint64, visit func(*remoting.Message) error) error {
	fetch := b.pull
	if _, hasGroup := b.Groups[toolsGroup]; !hasGroup || queue.ID >= b.Topics[queue.Topic].ReadQueues {
		fetch = b.lookUp
	}
	// A 4.x broker stores an event for each pull outside the queue.
	for next, to := max(from, queue.Min), min(to, queue.Max); next < to; {
		messages, after, err := fetch(ctx, queue, next, min(to-next, pullMessages))
		if err != nil {
			return err
		}
		if after <= next {
			return b.explain(fmt.Errorf("queue %d of topic %s ended at offset %d a moment ago, and now gives nothing at %d; run the import again",
				queue.ID, fault.Quote(queue.Topic), queue.Max, next))
		}
		for i := range messages {
			if offset := uint64(messages[i].QueueOffset); offset >= next && offset < to {
				if err := visit(&messages[i]); err != nil {
					return err
				}
			}
		}
		next = after
	}
	return nil
}

// ReadOne returns the message at an offset, or nil if the queue does not hold it.
func (b *Broker) ReadOne(ctx context.Context, queue Queue, offset uint64) (found *remoting.Message, err error) {
	err = b.Read(ctx, queue, offset, offset+1, func(message *remoting.Message) error {
		found = message
		return nil
	})
	return found, err
}

// pull brings its own filter, so the broker needs no heartbeat, and sets no other flag.
func (b *Broker) pull(ctx context.Context, queue Queue, offset, count uint64) (_ []remoting.Message, next uint64, _ error) {
	reply, err := b.call(ctx, remoting.PullMessage,
		"consumerGroup", toolsGroup, "topic", queue.Topic, "queueId", strconv.Itoa(int(queue.ID)),
		"queueOffset", strconv.FormatUint(offset, 10), "maxMsgNums", strconv.FormatUint(count, 10),
		"sysFlag", strconv.Itoa(remoting.PullFilters), "commitOffset", "0", "suspendTimeoutMillis", "0",
		"subscription", "*", "expressionType", "TAG", "subVersion", "0")
	switch remoting.CodeOf(err) {
	case remoting.Success, remoting.PullNotFound, remoting.PullRetry, remoting.PullOffsetMoved:
	default:
		return nil, 0, fmt.Errorf("read topic %s: %w", fault.Quote(queue.Topic), err)
	}
	fields := reply.Fields.Read()
	if next = fields.Uint64("nextBeginOffset"); fields.Err() != nil || err != nil {
		return nil, next, b.explain(fields.Err())
	}
	messages, err := remoting.ParseMessages(reply.Body)
	if err != nil {
		err = fmt.Errorf("queue %d of topic %s, from offset %d: %w", queue.ID, fault.Quote(queue.Topic), offset, err)
	}
	return messages, next, b.explain(err)
}

// lookUp reads a queue that no pull can name, as `mqadmin queryCq` and `queryMsgById` do. It
// costs a request for each message.
func (b *Broker) lookUp(ctx context.Context, queue Queue, offset, count uint64) (messages []remoting.Message, next uint64, _ error) {
	const mostBytes = 1 << 20
	var body struct {
		Min     uint64 `json:"minQueueIndex"`
		Entries []struct {
			Position int64 `json:"physicOffset"`
		} `json:"queueData"`
	}
	err := b.get(ctx, &body, queryQueue, "topic", queue.Topic, "queueId", strconv.Itoa(int(queue.ID)),
		"index", strconv.FormatUint(offset, 10), "count", strconv.FormatUint(count, 10))
	if err != nil || body.Min > offset {
		return nil, body.Min, err
	}
	for bytes := 0; len(messages) < len(body.Entries) && bytes < mostBytes; {
		reply, err := b.call(ctx, remoting.ViewMessage, "topic", queue.Topic, "offset", strconv.FormatInt(body.Entries[len(messages)].Position, 10))
		if err != nil {
			return nil, 0, err
		}
		var message remoting.Message
		if _, err := message.Parse(reply.Body); err != nil {
			return nil, 0, b.explain(err)
		}
		messages, bytes = append(messages, message), bytes+len(reply.Body)
	}
	return messages, offset + uint64(len(messages)), nil
}
