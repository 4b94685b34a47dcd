package source

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Broker is one broker's master, and what it held when Survey looked.
type Broker struct {
	Name, ClusterName string
	Settings          Settings
	Topics            map[string]Topic
	Groups            map[string]Group
	// Queues has the queues of the topics that Survey was asked for, and of the timers and delay levels.
	Queues map[string][]Queue

	// offsets has the committed offsets, by topic, group and queue.
	offsets map[string]map[string]map[int32]int64
	// delayOffsets has the first offset of each delay level that has not fired.
	delayOffsets map[int32]int64
	delayLevels  []time.Duration
	wheel        wheelProgress

	address string
	cluster *Cluster
}

// Queue is a queue of a broker, which holds the offsets in [Min, Max).
type Queue struct {
	Topic    string
	ID       int32
	Min, Max uint64
}

// Committed is the first offset of a queue that a group has not consumed.
func (b *Broker) Committed(group string, queue Queue) uint64 {
	return uint64(max(b.offsets[queue.Topic][group][queue.ID], 0))
}

// Readers lists the groups that have an offset in a topic, in no fixed order. A deleted group
// may leave its offsets behind, and is left out.
func (b *Broker) Readers(topic string) (groups []string) {
	for group := range b.offsets[topic] {
		if _, exists := b.Groups[group]; exists && !IsSystemGroup(group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// FirstSince returns a queue's offset from which on every message may have been stored at a
// time or later.
func (b *Broker) FirstSince(ctx context.Context, queue Queue, millis int64) (uint64, error) {
	offset, err := b.offset(ctx, remoting.SearchOffset, queue, "timestamp", strconv.FormatInt(millis, 10))
	return min(max(offset, queue.Min), queue.Max), err
}

func (b *Broker) offset(ctx context.Context, code int, queue Queue, fields ...string) (uint64, error) {
	reply, err := b.call(ctx, code, append(fields, "topic", queue.Topic, "queueId", strconv.Itoa(int(queue.ID)))...)
	if err != nil {
		return 0, err
	}
	read := reply.Fields.Read()
	offset := read.Int64("offset")
	return uint64(max(offset, 0)), b.explain(read.Err())
}

func (b *Broker) call(ctx context.Context, code int, fields ...string) (*remoting.Frame, error) {
	reply, err := b.cluster.call(ctx, b.address, remoting.NewFrame(code, nil, fields...))
	return reply, b.explain(err)
}

// get decodes a reply's JSON body.
func (b *Broker) get(ctx context.Context, into any, code int, fields ...string) error {
	reply, err := b.call(ctx, code, fields...)
	if err != nil {
		return err
	}
	return b.explain(remoting.Unmarshal(reply.Body, into))
}

func (b *Broker) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("RocketMQ's broker %s at %s: %w", fault.Quote(b.Name), b.address, err)
}

// Refresh asks for a queue's end again if it is below an offset.
func (b *Broker) Refresh(ctx context.Context, queue Queue, offset uint64) (_ Queue, err error) {
	if queue.Max < offset {
		queue.Max, err = b.offset(ctx, remoting.GetMaxOffset, queue)
	}
	return queue, err
}
