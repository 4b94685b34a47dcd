package source

import (
	"context"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	// pullMessages is what a request asks for. A broker gives at most 32 by default.
	pullMessages = 256
	// A read has up to pagesAhead requests in flight, once a page has had leastStride messages.
	pagesAhead, leastStride = 8, 8
	// queryQueue is the request for a queue's index entries.
	queryQueue = 321
)

// A page is the messages of a queue from one offset up to another.
type page struct {
	from, next uint64
	messages   []remoting.Message
}

// Read visits a queue's messages in [from, to), in order. It passes over those that retention
// has deleted. A visitor may keep a message.
func (b *Broker) Read(ctx context.Context, queue Queue, from, to uint64, visit func(*remoting.Message) error) error {
	// A 4.x broker stores an event for each pull outside the queue.
	next, to := max(from, queue.Min), min(to, queue.Max)
	for stride := uint64(0); next < to; {
		pages, err := b.readPages(ctx, queue, next, to, stride)
		if err != nil {
			return err
		}
		if pages[0].next <= next {
			return b.explain(fmt.Errorf("queue %d of topic %s ended at offset %d a moment ago, and now gives nothing at %d; run the import again",
				queue.ID, fault.Quote(queue.Topic), queue.Max, next))
		}
		stride = uint64(len(pages[0].messages))
		for _, page := range pages {
			if page.from > next { // The page before was shorter than the last.
				break
			}
			for i := range page.messages {
				if offset := uint64(page.messages[i].QueueOffset); offset >= next && offset < to {
					if err := visit(&page.messages[i]); err != nil {
						return err
					}
				}
			}
			next = max(next, page.next)
		}
	}
	return nil
}

// readPages asks for several pages at once, since they are small, and a broker has all its timers
// in one queue. It guesses that each will hold stride messages, and with 0 asks for one page.
func (b *Broker) readPages(ctx context.Context, queue Queue, from, to, stride uint64) ([]page, error) {
	fetch := b.pull
	if _, hasGroup := b.Groups[toolsGroup]; !hasGroup || queue.ID >= b.Topics[queue.Topic].ReadQueues {
		fetch = b.lookUp
	}
	pages := []page{{from: from}}
	// A few messages a page are large ones, which take memory and gain nothing.
	for from += stride; stride >= leastStride && from < to && len(pages) < pagesAhead; from += stride {
		pages = append(pages, page{from: from})
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range pages {
		group.Go(func() (err error) {
			pages[i].messages, pages[i].next, err = fetch(ctx, queue, pages[i].from, min(to-pages[i].from, pullMessages))
			return err
		})
	}
	return pages, group.Wait()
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
