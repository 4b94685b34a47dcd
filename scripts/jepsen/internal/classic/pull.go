package classic

import (
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

const (
	pullBatch = 32
	// pullWait and errorPause are 15 s and 3 s in the Java client.
	pullWait   = time.Second
	errorPause = 300 * time.Millisecond
	fullPause  = 50 * time.Millisecond
)

// pull makes one pull. With no assignment it is a lite pull, which carries its filter.
func (c *Client) pull(queue remoting.Queue, request call.Pull, wait time.Duration) (pulled call.Pulled, messages []*incoming, _ error) {
	code, flags, filter := remoting.PullMessage, remoting.PullWaits, []any{}
	if request.Assignment == 0 {
		code, flags, filter = remoting.LitePullMessage, flags|remoting.PullLite|remoting.PullFilters, []any{"subscription", "*"}
	}
	address, slave := c.pullAddress(queue)
	if slave {
		request.Commit = 0
	}
	if request.Commit > 0 {
		flags |= remoting.PullCommits
	}
	request.Queue = queueOf(queue)
	e := exchange{name: "pull", request: request, address: address, timeout: wait + callTimeout}
	e.frame = newFrame(code, nil, append(filter, "consumerGroup", request.Group, "topic", queue.Topic, "queueId", queue.ID, "queueOffset", request.Offset,
		"maxMsgNums", pullBatch, "maxMsgBytes", 256<<10, "sysFlag", flags, "commitOffset", request.Commit, "suspendTimeoutMillis", wait.Milliseconds(),
		"subVersion", 0, "expressionType", "TAG", "bname", queue.Broker)...)
	e.parse = func(reply *remoting.Frame) (_ any, err error) {
		if pulled, messages, err = parsePull(reply, code); err == nil {
			fields := reply.Fields.Read()
			c.noteSuggestion(queue, fields.Int64("suggestWhichBrokerId"))
		}
		return pulled, err
	}
	err := c.do(e)
	return pulled, messages, err
}

func parsePull(reply *remoting.Frame, request int) (pulled call.Pulled, messages []*incoming, _ error) {
	switch reply.Code {
	case remoting.Success, remoting.PullNotFound, remoting.PullRetry, remoting.PullOffsetMoved:
	default:
		return pulled, nil, refusal(reply, request)
	}
	records, err := remoting.ParseMessages(reply.Body)
	if err != nil {
		return pulled, nil, err
	}
	for _, record := range records {
		m, err := decode(record)
		if err != nil {
			return pulled, nil, err
		}
		messages, pulled.Messages = append(messages, m), append(pulled.Messages, m.placed)
	}
	fields := reply.Fields.Read()
	pulled.Moved, pulled.Next = reply.Code == remoting.PullOffsetMoved, fields.Int64("nextBeginOffset")
	return pulled, messages, fields.Err()
}

// keepPulling fills a queue's buffer until the queue is dropped. Each pull from the master commits too.
func (c *Consumer) keepPulling(a *assignment) {
	for next, pause := a.committable(), time.Duration(0); c.sleep(pause) && !a.isDropped(); {
		if granted, _ := a.lockState(); a.full() || c.Orderly && !granted {
			pause = fullPause
			continue
		}
		pulled, messages, err := c.pull(a.queue, call.Pull{Group: c.Group, Offset: next, Assignment: a.number, Commit: a.committable()}, pullWait)
		if err != nil {
			pause = errorPause
			continue
		}
		switch next, pause = pulled.Next, 0; {
		case pulled.Moved:
			a.move(next)
			c.rebalanceSoon()
		case len(messages) == 0:
			a.skipTo(next)
		default:
			a.put(messages)
			for i := 0; i < len(messages) && !c.Orderly; i++ {
				c.tasks.Go(func() { c.consume(a, messages[i]) })
			}
		}
	}
}
