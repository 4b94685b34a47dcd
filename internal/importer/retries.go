package importer

import (
	"context"

	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// retryJob copies a queue of a group's retries that are due.
type retryJob struct {
	broker  *source.Broker
	queue   source.Queue
	group   string
	scatter *scatter
	tally   *tally
}

func (im *Importer) retryJobs(plan *plan) (jobs []job) {
	for _, b := range plan.brokers {
		for topic, queues := range b.Queues {
			group, _ := b.RetryOwner(topic)
			for _, queue := range queues {
				if plan.groups[group] == nil || queue.Max == 0 || !plan.readable(b, queue) {
					continue
				}
				job := &retryJob{broker: b, queue: queue, group: group, scatter: im.newScatter(plan, plan.stream(b, queue)), tally: im.tally}
				job.scatter.readers = []*apipb.ImportReader{{Group: group, Offset: b.Committed(group, queue)}}
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

func (j *retryJob) remaining() uint64 {
	return distance(max(j.scatter.cursor.next, j.queue.Min), j.queue.Max)
}

// copy also reads what the group has consumed, since Ferry may hold that as a waiting retry.
func (j *retryJob) copy(ctx context.Context, read func(uint64)) error {
	needed := j.broker.Committed(j.group, j.queue)
	err := j.broker.Read(ctx, j.queue, j.scatter.cursor.next, j.queue.Max, func(message *remoting.Message) error {
		read(1)
		item := &apipb.ImportItem{Offset: uint64(message.QueueOffset), Group: j.group, Attempts: uint32(max(message.ReconsumeTimes, 0))}
		_, topic := j.broker.RetryOf(j.queue.Topic, message)
		if plan := j.scatter.plan; item.Offset >= needed && plan.topics[topic] == nil && (topic == "" || plan.whole) {
			j.tally.addRefused(Gap{Topic: topic, Group: j.group, MessageID: idOf(message), Count: 1, Reason: "it is a retry of no topic that is imported"})
		}
		if !j.scatter.wants(topic, item.Offset) {
			return nil
		}
		if item.Key = j.broker.KeyOfCopy(message, j.group); item.Offset >= needed {
			fill(item, topic, message, nil, j.tally)
		}
		return j.scatter.add(ctx, topic, item)
	})
	if err != nil {
		return err
	}
	return j.scatter.commit(ctx, j.queue.Max)
}
