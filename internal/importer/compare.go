package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Compare reports on the last pass, which must have succeeded. It works out the source's counts of
// messages from its offsets alone, and takes Ferry's from what the cluster has recorded as stored.
// So it also shows what an earlier run lost, and is not upset by consumers that have started on Ferry.
func (im *Importer) Compare(ctx context.Context) (*Report, error) {
	plan := im.last
	if plan == nil {
		return nil, errors.New("no pass has succeeded, so there is nothing to compare")
	}
	statuses := make(map[string]*apipb.ImportStatus)
	for name := range plan.topics {
		var err error
		if statuses[name], err = im.target.status(ctx, name); err != nil {
			return nil, err
		}
	}
	// Read after Ferry's, these are at least as new as what another run has stored.
	latest, err := im.config.Source.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	c := &comparison{plan: plan, latest: make(map[string]*source.Broker), dryRun: im.config.DryRun, report: im.Summary()}
	for _, b := range latest {
		c.latest[b.Name] = b
	}
	for _, name := range slices.Sorted(maps.Keys(plan.topics)) {
		c.compareTopic(plan.topics[name], statuses[name])
	}
	for _, b := range plan.brokers {
		undecided, err := b.Undecided(ctx)
		if err != nil {
			return nil, err
		}
		for _, topic := range slices.Sorted(maps.Keys(undecided)) {
			if plan.topics[topic] != nil {
				plan.addGap(Gap{Topic: topic, Count: undecided[topic], Reason: fmt.Sprintf(
					"broker %s has undecided transactions; keep a producer there until they are decided, and import again", fault.Quote(b.Name))})
			}
		}
	}
	c.report.Gaps = append(c.report.Gaps, plan.gaps...)
	return c.report, nil
}

type comparison struct {
	plan   *plan
	latest map[string]*source.Broker
	dryRun bool
	report *Report
}

func (c *comparison) compareTopic(topic *topicPlan, status *apipb.ImportStatus) {
	positions := make(map[string]*apipb.ImportPosition)
	retries := status.Scheduled.GetRetries()
	for _, position := range status.Positions {
		positions[position.Stream] = position
		if c.checkBroker(position.Stream); strings.Contains(position.Stream, "/"+remoting.RetryPrefix) {
			for _, reader := range position.Readers {
				retries += reader.Held
			}
		}
	}
	if owner, isLetters := strings.CutPrefix(topic.name, limits.DeadLetterPrefix); isLetters {
		count := c.countMessages(topic, "", positions)
		count.Group, count.Kind = owner, DeadLetters
		c.add(count)
	} else if len(topic.readers) == 0 {
		c.add(c.countMessages(topic, "", positions))
	}
	for _, group := range topic.readers {
		c.add(c.countMessages(topic, group, positions))
	}
	// No offset says how many of these a topic has, so the source's side is what the runs have read.
	for _, count := range []Count{
		{Kind: Timers, Source: status.Scheduled.GetTimers() + status.Refused.GetTimers(), Ferry: status.Scheduled.GetTimers()},
		{Kind: Retries, Source: retries + status.Refused.GetRetries(), Ferry: retries},
	} {
		if count.Topic = topic.name; count.Source > 0 && !c.dryRun {
			c.add(count)
		}
	}
}

func (c *comparison) add(count Count) {
	if c.dryRun {
		count.Ferry = 0
	}
	c.report.Counts = append(c.report.Counts, count)
}

// checkBroker notices a broker that is down, which the name servers simply leave out.
func (c *comparison) checkBroker(stream string) {
	rest, sameSource := strings.CutPrefix(stream, c.plan.name+"/")
	if sameSource && !slices.ContainsFunc(c.plan.brokers, func(b *source.Broker) bool { return strings.HasPrefix(stream, c.plan.streamPrefix(b)) }) {
		broker, _, _ := strings.Cut(rest, "/")
		c.plan.addGap(Gap{Reason: fmt.Sprintf(
			"an earlier pass read broker %s, which the name servers no longer list; start it, and import again", fault.Quote(broker))})
	}
}

// countMessages counts what a group has not consumed, or with no group all messages.
func (c *comparison) countMessages(topic *topicPlan, group string, positions map[string]*apipb.ImportPosition) Count {
	count := Count{Topic: topic.name, Group: group, Kind: Messages}
	for _, b := range c.plan.brokers {
		for _, queue := range b.Queues[topic.name] {
			position, from := positions[c.plan.stream(b, queue)], b.Committed(group, queue)
			if position == nil || c.dryRun {
				count.Source += distance(max(from, queue.Min), queue.Max)
				continue
			}
			held := position.Held
			if group != "" {
				reader := readersOf(position)[group]
				if held = reader.GetHeld(); c.latest[b.Name] != nil {
					from = max(from, min(reader.GetOffset(), c.latest[b.Name].Committed(group, queue)))
				}
			}
			count.Source += distance(max(from, position.Oldest), max(queue.Max, position.Next))
			count.Ferry += held
		}
	}
	return count
}
