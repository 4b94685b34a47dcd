package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// concurrency is how many calls are under way at once, so that many share each of the log's fsyncs.
const concurrency = 64

// A snapshot is the cluster as far as the user may see it.
type snapshot struct {
	clusterfile.File
	// contents says, of a topic or a group that holds anything, what would be lost with it.
	contents map[*clusterfile.Table]string
}

func readCluster(ctx context.Context, cluster apipb.AdminClient) (*snapshot, error) {
	s := &snapshot{contents: map[*clusterfile.Table]string{}}
	sight, err := cluster.DryRun(ctx, &apipb.DryRunRequest{})
	if fault.CodeOf(err) == apipb.Code_UNSUPPORTED {
		return nil, errors.New("a node is too old for export and apply; upgrade every node")
	} else if err != nil {
		return nil, err
	}
	s.Partial = sight.PartlyHidden
	settings, err := cluster.GetSettings(ctx, &apipb.Empty{})
	if err != nil {
		return nil, err
	}
	s.Put(&clusterfile.Table{Kind: clusterfile.Settings, Settings: settings})
	if err := s.readGroups(ctx, cluster); err != nil {
		return nil, err
	}
	if err := s.readSchedules(ctx, cluster); err != nil {
		return nil, err
	}
	// Topics come last, so that one that is made meanwhile for a group or a schedule is not missed.
	if err := s.readTopics(ctx, cluster); err != nil {
		return nil, err
	}
	for _, group := range s.Tables(clusterfile.Group) {
		reads := []string{}
		for _, topic := range group.Reads {
			if s.Get(clusterfile.Topic, topic) != nil {
				reads = append(reads, topic)
			}
		}
		group.Reads = reads
	}
	for _, schedule := range s.Tables(clusterfile.Schedule) {
		if s.Get(clusterfile.Topic, schedule.Schedule.GetTopic()) == nil { // It has just gone with its topic.
			s.Remove(schedule)
		}
	}
	return s, nil
}

// eachPage calls take with every page of a list.
func eachPage[T interface{ GetName() string }](fetch func(*apipb.Page) ([]T, error), take func([]T) error) error {
	for page := (&apipb.Page{}); ; {
		items, err := fetch(page)
		if err != nil || len(items) == 0 {
			return err
		}
		page = &apipb.Page{After: items[len(items)-1].GetName()}
		if err := take(items); err != nil {
			return err
		}
	}
}

func (s *snapshot) readTopics(ctx context.Context, cluster apipb.AdminClient) error {
	return eachPage(func(page *apipb.Page) ([]*apipb.Topic, error) {
		reply, err := cluster.ListTopics(ctx, page)
		return reply.GetTopics(), err
	}, func(topics []*apipb.Topic) error {
		for _, topic := range topics {
			// A consumer can make the queue of a group that does not exist, but no file can.
			if owner, isQueue := ownerOf(topic.Name); isQueue && s.Get(clusterfile.Group, owner) == nil {
				continue
			}
			table := &clusterfile.Table{Kind: clusterfile.Topic, Name: topic.Name, Topic: topic.Config}
			if err := missingShard(topic.Fault); err != nil {
				return fmt.Errorf("%s: %w", table.Header(), err)
			}
			// Until the cluster is split, every topic is on shard 0.
			if table.Shards = new(uint32(max(len(topic.Shards), 1))); *table.Shards == 1 {
				table.Shard = new(cmp.Or(topic.Shards...))
			}
			s.Put(table)
			s.noteContents(table, topic.NextOffset-topic.FirstOffset-topic.Gaps, "message", topic.TimersPending, "pending timer")
		}
		return nil
	})
}

// readGroups describes each group, since the list leaves out their topics.
func (s *snapshot) readGroups(ctx context.Context, cluster apipb.AdminClient) error {
	return eachPage(func(page *apipb.Page) ([]*apipb.Group, error) {
		reply, err := cluster.ListGroups(ctx, page)
		return reply.GetGroups(), err
	}, func(groups []*apipb.Group) error {
		tables := make([]*clusterfile.Table, len(groups))
		calls, ctx := errgroup.WithContext(ctx)
		calls.SetLimit(concurrency)
		for i, listed := range groups {
			calls.Go(func() error {
				group, err := cluster.DescribeGroup(ctx, &apipb.Name{Name: listed.Name})
				if err == nil {
					tables[i] = groupTable(group)
					return missingShard(cmp.Or(group.Fault, listed.Fault))
				} else if fault.CodeOf(err) != apipb.Code_GROUP_NOT_FOUND {
					return err
				}
				return nil
			})
		}
		err := calls.Wait()
		for i, table := range tables {
			if table != nil {
				s.Put(table)
				s.noteContents(table, groups[i].Backlog, "unfinished message", groups[i].DeadLetters, "dead letter")
			}
		}
		return err
	})
}

func (s *snapshot) readSchedules(ctx context.Context, cluster apipb.AdminClient) error {
	for page, more := "", true; more; more = page != "" {
		list, err := cluster.ListSchedules(ctx, &apipb.SchedulesRequest{Page: page, Bodies: true})
		if err != nil {
			return err
		}
		for _, schedule := range list.Schedules {
			config := schedule.Config
			if config.GetCron() == "" {
				config.Cron, config.Zone = nil, nil
			} else {
				config.EveryMs = nil
			}
			s.Put(&clusterfile.Table{Kind: clusterfile.Schedule, Name: schedule.Name, Schedule: config, Paused: new(schedule.Paused)})
			s.Partial = s.Partial || schedule.PartlyHidden
		}
		page = list.NextPage
	}
	return nil
}

// missingShard keeps a file from being written or compared without a shard's subscriptions and messages.
func missingShard(described *apipb.Fault) error {
	if described.GetCode() == apipb.Code_UNAVAILABLE {
		return fault.Decode(described)
	}
	return nil
}

func groupTable(group *apipb.Group) *clusterfile.Table {
	config := group.Config
	config.OrderBatch, config.Broadcast = new(config.GetOrderBatch()), new(config.GetBroadcast())
	if !config.GetBroadcast() {
		config.BroadcastTimeoutMs = nil // It is left over, and no new group could be given it.
	}
	if group.PartlyHidden && config.GetLiteParent() == "" {
		config.LiteParent = nil // It may only be hidden, and an empty one would unbind the group.
	}
	table := &clusterfile.Table{Kind: clusterfile.Group, Name: group.Name, Group: config}
	for _, progress := range group.Topics {
		table.Reads = append(table.Reads, progress.Topic)
	}
	return table
}

func (s *snapshot) noteContents(table *clusterfile.Table, first uint64, firstNoun string, second uint64, secondNoun string) {
	if first+second > 0 {
		s.contents[table] = fmt.Sprintf("%s and %s", units.Count(int64(first), firstNoun), units.Count(int64(second), secondNoun))
	}
}

// ownerOf returns the group of a dead-letter queue.
func ownerOf(topic string) (group string, isQueue bool) {
	return strings.CutPrefix(topic, limits.DeadLetterPrefix)
}

// madeByBroker reports whether a topic appears by itself, even without auto-create.
func madeByBroker(topic string) bool {
	_, isQueue := ownerOf(topic)
	return isQueue || topic == limits.TraceTopic
}
