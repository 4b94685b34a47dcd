package source

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/remoting"
)

// wheelProgress is a broker's timer checkpoint. A timer has fired if the wheel has taken it in,
// and has turned past it. The zero value says that none has.
type wheelProgress struct {
	turnedMs int64
	takenIn  uint64
}

// Survey returns the brokers, with the queues of the topics that are wanted.
//
// The cluster keeps running, so the order of the reads matters. Consumers' offsets come first:
// what a group has sent back below them is then within the queues' ends. Timers' progress comes
// before those ends too, so what has fired is within them. The ends of the timer queues come
// last, so every timer whose copy is within another queue's end is within theirs.
func (c *Cluster) Survey(ctx context.Context, wanted func(b *Broker, topic string) bool) ([]*Broker, error) {
	brokers, err := c.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	return brokers, forEach(ctx, brokers, func(ctx context.Context, b *Broker) error {
		for _, read := range []func(context.Context) error{b.readSettings, b.readTimerProgress, b.awaitDispatch, b.readCatalog} {
			if err := read(ctx); err != nil {
				return err
			}
		}
		return b.readQueues(ctx, wanted)
	})
}

// Offsets returns the brokers with nothing but their consumers' offsets.
func (c *Cluster) Offsets(ctx context.Context) ([]*Broker, error) {
	brokers, err := c.brokers(ctx)
	if err != nil {
		return nil, err
	}
	return brokers, forEach(ctx, brokers, func(ctx context.Context, b *Broker) error { return b.readOffsets(ctx) })
}

func forEach(ctx context.Context, brokers []*Broker, do func(context.Context, *Broker) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, b := range brokers {
		group.Go(func() error { return do(ctx, b) })
	}
	return group.Wait()
}

func (b *Broker) readOffsets(ctx context.Context) error {
	var body struct {
		Table map[string]map[int32]int64 `json:"offsetTable"`
	}
	err := b.get(ctx, &body, remoting.GetAllOffsets)
	b.offsets = make(map[string]map[string]map[int32]int64)
	for pair, queues := range body.Table {
		topic, group, _ := strings.Cut(pair, "@")
		if b.offsets[topic] == nil {
			b.offsets[topic] = make(map[string]map[int32]int64)
		}
		b.offsets[topic][group] = queues
	}
	return err
}

func (b *Broker) readSettings(ctx context.Context) error {
	reply, err := b.call(ctx, remoting.GetBrokerConfig)
	if err != nil {
		return err
	}
	b.Settings = parseSettings(string(reply.Body))
	b.delayLevels, err = b.Settings.delayLevels()
	return b.explain(err)
}

func (b *Broker) readTimerProgress(ctx context.Context) error {
	var body struct {
		Table map[int32]int64 `json:"offsetTable"`
	}
	if err := b.get(ctx, &body, remoting.GetAllDelayOffsets); err != nil {
		return err
	}
	// Timers that are kept in RocksDB leave the checkpoint behind.
	if b.delayOffsets = body.Table; !b.hasWheel() || b.Settings.On("timerRocksDBEnable") {
		return nil
	}
	reply, err := b.call(ctx, remoting.GetTimerCheckpoint)
	if err != nil {
		return err
	}
	// The time, the end of the timer log, and the queue's offset, in 8 bytes each.
	if len(reply.Body) < 24 {
		return b.explain(fmt.Errorf("its timer checkpoint has %d bytes, and needs 24", len(reply.Body)))
	}
	b.wheel = wheelProgress{turnedMs: int64(binary.BigEndian.Uint64(reply.Body)), takenIn: binary.BigEndian.Uint64(reply.Body[16:])}
	return nil
}

func (b *Broker) hasWheel() bool { return b.Settings.On("timerWheelEnable") }

// awaitDispatch returns once all that the broker has stored so far is in its queues, which
// it fills in the background.
func (b *Broker) awaitDispatch(ctx context.Context) error {
	const pause = 20 * time.Millisecond
	target, deadline := int64(-1), time.Now().Add(b.cluster.config.Timeout)
	for {
		var body struct {
			Table map[string]string `json:"table"`
		}
		if err := b.get(ctx, &body, remoting.GetBrokerRuntime); err != nil {
			return err
		}
		// A figure that is missing counts as 0.
		end, _ := strconv.ParseInt(body.Table["commitLogMaxOffset"], 10, 64)
		behind, _ := strconv.ParseInt(body.Table["dispatchBehindBytes"], 10, 64)
		if target < 0 {
			target = end
		}
		if end-behind >= target {
			return nil
		}
		if time.Now().After(deadline) {
			return b.explain(fmt.Errorf("its queues are %d bytes behind its commit log; let it catch up, or allow more time with --timeout", behind))
		}
		time.Sleep(pause)
	}
}

func (b *Broker) readCatalog(ctx context.Context) error {
	var body struct {
		Topics map[string]Topic    `json:"topicConfigTable"`
		Static map[string]struct{} `json:"topicQueueMappingDetailMap"`
		Groups map[string]Group    `json:"subscriptionGroupTable"`
	}
	for _, code := range []int{remoting.GetAllTopicConfig, remoting.GetAllGroupConfig} {
		if err := b.get(ctx, &body, code); err != nil {
			return err
		}
	}
	for name := range body.Static {
		if topic, exists := body.Topics[name]; exists {
			topic.Static = true
			body.Topics[name] = topic
		}
	}
	b.Topics, b.Groups = body.Topics, body.Groups
	return nil
}

func (b *Broker) readQueues(ctx context.Context, wanted func(*Broker, string) bool) (err error) {
	b.Queues = make(map[string][]Queue)
	for name, topic := range b.Topics {
		if name == DelayTopic || name == WheelTopic || topic.Static || !wanted(b, name) {
			continue
		}
		// A 4.x broker lists only the queues that take sends, and consumers may read more.
		if b.Queues[name], err = b.queuesOf(ctx, name, int(topic.ReadQueues)); err != nil {
			return err
		}
	}
	b.Queues[DelayTopic], err = b.queuesOf(ctx, DelayTopic, len(b.delayLevels))
	if err == nil && b.hasWheel() {
		b.Queues[WheelTopic], err = b.queuesOf(ctx, WheelTopic, 1)
	}
	return err
}

// queuesOf returns a topic's queues in order of id, and at least some number of them. A broker
// lists only 18 delay levels, however many it has, and before 5.3 it lists no wheel.
func (b *Broker) queuesOf(ctx context.Context, topic string, least int) (queues []Queue, err error) {
	var body struct {
		Table remoting.QueueMap[struct {
			Min int64 `json:"minOffset"`
			Max int64 `json:"maxOffset"`
		}] `json:"offsetTable"`
	}
	if _, listed := b.Topics[topic]; listed {
		if err := b.get(ctx, &body, remoting.GetTopicStats, "topic", topic); err != nil && remoting.CodeOf(err) != remoting.TopicNotFound {
			return nil, err
		}
	}
	byID := make(map[int32]Queue)
	for name, ends := range body.Table {
		byID[name.ID] = Queue{Topic: topic, ID: name.ID, Min: uint64(max(ends.Min, 0)), Max: uint64(max(ends.Max, ends.Min, 0))}
	}
	for id := range int32(max(len(byID), least)) {
		queue, listed := byID[id]
		if !listed {
			queue = Queue{Topic: topic, ID: id}
			if queue.Min, err = b.offset(ctx, remoting.GetMinOffset, queue); err == nil {
				queue.Max, err = b.offset(ctx, remoting.GetMaxOffset, queue)
			}
			if err != nil {
				return nil, err
			}
		}
		queues = append(queues, queue)
	}
	return queues, nil
}
