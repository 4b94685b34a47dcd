package classic

import (
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// In the Java client these are 5 s, 1 s and 3 s.
const (
	reconsumePause = 500 * time.Millisecond
	suspendPause   = 50 * time.Millisecond
	relockPause    = 500 * time.Millisecond
)

// handle runs the application on a message. Work that a crash interrupts has failed.
func (c *Consumer) handle(m *incoming) bool {
	work, success := c.Listener(m.placed.ID)
	op := c.config.Recorder.Invoke(c.config.Workload, c.id, "handle", call.Handle{Group: c.Group, Message: m.placed})
	outcome := history.Failed
	if c.sleep(work) && success {
		outcome = history.OK
	}
	c.config.Recorder.Complete(op, outcome, nil, nil)
	return outcome == history.OK
}

// consume keeps a message until it succeeds or the broker has taken it back.
func (c *Consumer) consume(a *assignment, m *incoming) {
	for !a.isDropped() {
		if c.handle(m) || a.isDropped() || c.sendBack(a, m) {
			a.finish(m, false)
			return
		}
		if m.ReconsumeTimes++; !c.sleep(reconsumePause) {
			return
		}
	}
}

// sendBack falls back on sending a copy to the retry topic.
func (c *Consumer) sendBack(a *assignment, m *incoming) bool {
	err := c.do(exchange{
		name: "send-back", request: call.SendBack{Group: c.Group, Message: m.placed}, address: c.addressOf(a.queue.Broker), timeout: longTimeout,
		frame: newFrame(remoting.SendBack, nil, "group", c.Group, "offset", m.PhysicalOffset, "originTopic", m.Topic, "originMsgId", m.placed.ID,
			"delayLevel", 0, "maxReconsumeTimes", c.MaxReconsume, "unitMode", false),
	})
	return err == nil || c.sendToRetry(m)
}

func (c *Consumer) sendToRetry(m *incoming) bool {
	_, sent := c.send(innerGroup, m.retryCopy(c.Group, c.MaxReconsume))
	return sent
}

// consumeInOrder handles a queue's messages one at a time, while it trusts its lock.
func (c *Consumer) consumeInOrder(a *assignment) {
	for c.alive.Err() == nil && !a.isDropped() {
		m := a.first()
		switch _, trusted := a.lockState(); {
		case m == nil:
			select {
			case <-a.arrived:
			case <-c.alive.Done():
			case <-time.After(pullWait):
			}
		case !trusted:
			if !c.lock([]*assignment{a}) {
				c.sleep(relockPause)
			}
		case !c.consumeNext(a, m):
			m.ReconsumeTimes++
			c.sleep(suspendPause)
		}
	}
}

// consumeNext reports whether the queue may go on. A message is retried in memory, and at its limit is sent to
// the retry topic to be dead-lettered.
func (c *Consumer) consumeNext(a *assignment, m *incoming) bool {
	a.working.Lock()
	dropped := a.isDropped()
	done := !dropped && c.handle(m)
	a.working.Unlock()
	if done = done || !dropped && int(m.ReconsumeTimes) >= c.MaxReconsume && c.sendToRetry(m); done {
		a.finish(m, true)
	}
	return done
}
