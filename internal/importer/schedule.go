package importer

import (
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// commitRecords is how many records are read between two commits. It bounds what a popTracker holds.
const commitRecords = 50_000

// scheduleJob copies what is pending in a broker's timer wheel, or in one of its delay levels.
type scheduleJob struct {
	broker *source.Broker
	queue  source.Queue
	plan   *plan
	timers *scatter
	// pops is nil for a delay level.
	pops  *popTracker
	tally *tally
}

func (im *Importer) scheduleJobs(plan *plan) (jobs []job) {
	for _, b := range plan.brokers {
		for _, topic := range []string{source.WheelTopic, source.DelayTopic} {
			for _, queue := range b.Queues[topic] {
				if queue.Max == 0 {
					continue
				}
				job := &scheduleJob{broker: b, queue: queue, plan: plan, timers: im.newScatter(plan, plan.stream(b, queue)), tally: im.tally}
				if topic == source.WheelTopic {
					job.pops = newPopTracker(b, im.newScatter(plan, plan.stream(b, queue)+"/pop"), im.tally)
				}
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

func (j *scheduleJob) first() uint64 {
	if j.pops == nil {
		return max(j.timers.cursor.next, j.broker.FirstPending(j.queue), j.queue.Min)
	}
	return max(min(j.timers.cursor.next, j.pops.first()), j.queue.Min)
}

func (j *scheduleJob) remaining() uint64 { return distance(j.first(), j.queue.Max) }

func (j *scheduleJob) copy(ctx context.Context, read func(uint64)) error {
	for from := j.first(); from < j.queue.Max; from += commitRecords {
		to := min(from+commitRecords, j.queue.Max)
		err := j.broker.Read(ctx, j.queue, from, to, func(message *remoting.Message) error {
			if read(1); j.pops != nil && j.pops.take(message) {
				return nil
			}
			return j.add(ctx, message)
		})
		if err == nil && j.pops != nil {
			err = j.pops.commit(ctx, to)
		}
		if err == nil {
			err = j.timers.commit(ctx, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add passes on even a recall that is in the past, since an earlier run may have stored its timer.
func (j *scheduleJob) add(ctx context.Context, message *remoting.Message) error {
	scheduled, offset := j.broker.Scheduled(message), uint64(message.QueueOffset)
	// The retry of a group that the broker did not list has no topic.
	if origin := message.Properties.Get(remoting.PropertyRetryTopic); scheduled.Topic == "" && !scheduled.Fired && j.plan.topics[origin] != nil {
		j.tally.addUnplannedRetry(origin, strings.TrimPrefix(message.Properties.Get(remoting.PropertyRealTopic), remoting.RetryPrefix))
	}
	if scheduled.Fired && !scheduled.Recall || !j.timers.wants(scheduled.Topic, offset) {
		return nil
	}
	item := &apipb.ImportItem{Offset: offset, Action: apipb.ImportAction_IMPORT_ACTION_RECALL, Key: scheduled.Key}
	if scheduled.Recall {
		return j.timers.add(ctx, scheduled.Topic, item)
	}
	item.Action, item.Rolls = apipb.ImportAction_IMPORT_ACTION_SCHEDULE, scheduled.Rolls
	if scheduled.Group != "" {
		if j.plan.groups[scheduled.Group] == nil {
			j.tally.addUnplannedRetry(scheduled.Topic, scheduled.Group)
			return nil
		}
		item.Group, item.Attempts = scheduled.Group, uint32(max(message.ReconsumeTimes, 0))
	}
	if fill(item, scheduled.Topic, message, &scheduled.DueMs, j.tally); item.Message != nil {
		item.Message.Queue = j.plan.topics[scheduled.Topic].queueFor(j.broker.Name, scheduled.Queue)
	}
	return j.timers.add(ctx, scheduled.Topic, item)
}
