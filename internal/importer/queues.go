package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// queueJob copies a queue of a topic, or of a group's dead letters.
type queueJob struct {
	broker *source.Broker
	queue  source.Queue
	topic  *topicPlan
	lane   *lane
	tally  *tally
	// needed is the first offset that some group has not consumed.
	needed uint64
	// skips says that the job may start at needed, as Ferry has no timer whose copy may come before.
	skips bool
}

func (im *Importer) queueJobs(plan *plan) (jobs []*queueJob) {
	for _, name := range slices.Sorted(maps.Keys(plan.topics)) {
		topic := plan.topics[name]
		for _, b := range plan.brokers {
			for _, queue := range b.Queues[name] {
				if !plan.readable(b, queue) {
					continue
				}
				job := &queueJob{
					broker: b, queue: queue, topic: topic, lane: im.target.lane(name, plan.stream(b, queue)), tally: im.tally,
					skips: im.target.topics[name].untouched,
				}
				job.lane.readers, job.lane.oldest, job.lane.queue = nil, queue.Min, topic.queueFor(b.Name, queue.ID)
				for i, group := range topic.readers {
					offset := b.Committed(group, queue)
					job.lane.readers = append(job.lane.readers, &apipb.ImportReader{Group: group, Offset: offset})
					// A dead letter stays in its queue, whoever has read it.
					if (i == 0 || offset < job.needed) && !topic.isDeadLetters() {
						job.needed = offset
					}
				}
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// open gives the topic a position in the queue, and ties its groups. That comes before any timer
// is stored, so that a later run still reads the copies of those that fire meanwhile.
func (j *queueJob) open(ctx context.Context) (err error) {
	if j.lane.position != nil {
		return j.verify(ctx)
	}
	start := j.queue.Min
	if j.skips && j.needed > start && j.queue.Max > start {
		// Reading at least one message gives the position a checksum.
		start = min(j.needed, j.queue.Max-1)
		if since, lags := j.broker.FiredBefore(); lags {
			copies, err := j.broker.FirstSince(ctx, j.queue, since)
			if err != nil {
				return err
			}
			start = min(start, copies)
		}
	}
	return j.lane.flush(ctx, start, 0)
}

// verify refuses a queue that is not the one that an earlier run read. Going on would skip messages.
func (j *queueJob) verify(ctx context.Context) error {
	position := j.lane.position
	if j.lane.verified && position.Next <= j.queue.Max {
		return nil
	}
	// Another run may have surveyed the queue later than this one.
	queue, err := j.broker.Refresh(ctx, j.queue, position.Next)
	if err != nil {
		return err
	}
	same := position.Next <= queue.Max
	if same && position.LastChecksum != 0 {
		last, err := j.broker.ReadOne(ctx, queue, position.Next-1)
		if err != nil {
			return err
		}
		same = last == nil || checksum(last) == position.LastChecksum
	}
	if j.lane.verified = same; !same {
		return fmt.Errorf("queue %d of topic %s on broker %s is not the one that was imported up to offset %d: "+
			"this is another cluster, or the topic was made anew, or a failover has cut the queue. "+
			"To import it from its start, beside what Ferry has, give --source-name a new name",
			j.queue.ID, fault.Quote(j.queue.Topic), fault.Quote(j.broker.Name), position.Next)
	}
	return nil
}

func checksum(message *remoting.Message) uint64 {
	return xxhash.Sum64String(fmt.Sprint(message.PhysicalOffset, message.StoreMs, message.BornMs)) | 1
}

func (j *queueJob) remaining() uint64 { return distance(max(j.lane.next(), j.queue.Min), j.queue.Max) }

func distance(from, to uint64) uint64 { return to - min(from, to) }

func (j *queueJob) copy(ctx context.Context, read func(uint64)) error {
	var last *remoting.Message
	err := j.broker.Read(ctx, j.queue, j.lane.next(), j.queue.Max, func(message *remoting.Message) error {
		read(1)
		last = message
		if item := j.itemOf(message); item.Message != nil || item.Key != nil {
			if j.lane.add(item); j.lane.full() {
				return j.lane.flush(ctx, item.Offset+1, checksum(message))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if last != nil && uint64(last.QueueOffset)+1 == j.queue.Max {
		return j.lane.flush(ctx, j.queue.Max, checksum(last))
	}
	return j.lane.flush(ctx, j.queue.Max, 0)
}

func (j *queueJob) itemOf(message *remoting.Message) *apipb.ImportItem {
	item := &apipb.ImportItem{Offset: uint64(message.QueueOffset)}
	if !j.topic.isDeadLetters() {
		item.Key = j.broker.KeyOfCopy(message, "")
	} else if origin := j.broker.OriginOfLetter(message); limits.CheckOwnTopic(origin) == nil {
		item.OriginTopic, item.Attempts = origin, uint32(max(message.ReconsumeTimes, 0))
	}
	if item.Offset >= j.needed {
		if fill(item, j.topic.name, message, nil, j.tally); item.Message != nil {
			item.Message.Queue = j.lane.queue
		}
	}
	return item
}
