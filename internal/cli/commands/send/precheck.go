package send

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// precheck validates a whole file and counts its messages. The broker sees one request at a time,
// so it would store the earlier requests before it rejected a bad line.
func precheck(ctx context.Context, env *cmdutil.Env, admin apipb.AdminClient, topic, name string, entries fileEntries) (total int, _ error) {
	if err := limits.CheckOwnTopic(topic); err != nil {
		return 0, err
	}
	bar := env.Progress("checking", units.FormatNumber)
	defer bar.Close()
	s := newFileSummary()
	for entry, err := range entries {
		if err == nil {
			err = s.add(entry)
		}
		if err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
		if s.total%limits.Batch == 0 {
			if bar.Set(int64(s.total), 0); ctx.Err() != nil {
				return 0, ctx.Err()
			}
		}
	}
	room, err := fetchCapacity(ctx, admin, topic, s.transactions > 0)
	if err != nil {
		return 0, err
	}
	if err := s.checkFit(room); err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	if s.superseded > 0 {
		env.Note("%s: %s will be replaced by a later one with the same key; the first is line %d.", name, units.Count(s.superseded, "line"), s.firstSuperseded)
	}
	return s.total, nil
}

// A fileSummary holds what checkFit needs to know about a file.
type fileSummary struct {
	now                 int64
	total, transactions int
	// firstOfKind has the line of the first message of each kind.
	firstOfKind map[messageKind]int
	// longestDelay is in milliseconds.
	longestDelay     int64
	longestDelayLine int
	// superseded counts the lines that replace a key which a later line replaces too.
	superseded, firstSuperseded int
	// These maps are keyed by hash, to save memory.
	replaceLines map[uint64]int
	idLines      map[uint64]int
	liteTopics   map[uint64]struct{}
}

type messageKind struct {
	topicType apipb.TopicType
	// lowest is set for priority 0, which a normal topic accepts as no priority.
	lowest bool
}

func newFileSummary() *fileSummary {
	return &fileSummary{
		now: time.Now().UnixMilli(), firstOfKind: map[messageKind]int{},
		replaceLines: map[uint64]int{}, idLines: map[uint64]int{}, liteTopics: map[uint64]struct{}{},
	}
}

// add records a message, and applies the checks that do not depend on the cluster.
func (s *fileSummary) add(entry msgfile.Entry) error {
	message := entry.Message
	if id := filter.Hash(message.Id); message.Id == "" {
		message.Id = "to come"
	} else if first, twice := s.idLines[id]; twice {
		return textfile.AtLine(entry.Line, fmt.Errorf("the id %s is on line %d too, so only that message would be stored; change one", fault.Quote(message.Id), first))
	} else {
		s.idLines[id] = entry.Line
	}
	if err := limits.CheckMessage(message); err != nil {
		return textfile.AtLine(entry.Line, err)
	}
	s.total++
	topicType := limits.TypeOf(message)
	if kind := (messageKind{topicType, topicType == apipb.TopicType_TOPIC_TYPE_PRIORITY && message.GetPriority() == 0}); s.firstOfKind[kind] == 0 {
		s.firstOfKind[kind] = entry.Line
	}
	if wait := max(message.GetDelayMs(), message.GetDueMs()-s.now); wait > s.longestDelay {
		s.longestDelay, s.longestDelayLine = wait, entry.Line
	}
	if message.LiteTopic != "" && len(s.liteTopics) <= limits.LiteTopics {
		s.liteTopics[filter.Hash(message.LiteTopic)] = struct{}{}
	}
	if message.Transactional {
		s.transactions++
	}
	if limits.Replaces(message) {
		key := filter.Hash(limits.ReplacedKey(message))
		if earlier, twice := s.replaceLines[key]; twice {
			s.superseded, s.firstSuperseded = s.superseded+1, min(cmp.Or(s.firstSuperseded, earlier), earlier)
		}
		s.replaceLines[key] = entry.Line
	}
	return nil
}

// capacity holds the cluster's settings and current counts that limit a send.
type capacity struct {
	topicType                apipb.TopicType
	maxDelay                 int64
	liteTopics, transactions int
}

func fetchCapacity(ctx context.Context, admin apipb.AdminClient, topicName string, countTransactions bool) (capacity, error) {
	settings, err := admin.GetSettings(ctx, &apipb.Empty{})
	if err != nil {
		return capacity{}, err
	}
	// An auto-created topic is mixed and empty, as the getters of a nil topic report.
	topic, err := admin.DescribeTopic(ctx, &apipb.Name{Name: topicName})
	if err != nil && (fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND || !settings.GetAutoCreate()) {
		return capacity{}, err
	}
	r := capacity{topicType: topic.GetConfig().GetType(), maxDelay: settings.GetMaxDelayMs(), liteTopics: int(topic.GetLiteTopics())}
	for request, more := new(apipb.TransactionsRequest), countTransactions; more; more = request.Page != "" {
		// Transactions that this user may not list are not counted.
		page, err := admin.ListTransactions(ctx, request)
		if err != nil && fault.CodeOf(err) != apipb.Code_FORBIDDEN {
			return capacity{}, err
		}
		r.transactions, request.Page = r.transactions+len(page.GetTransactions()), page.GetNextPage()
	}
	return r, nil
}

// checkFit applies the broker's rules that depend on the cluster.
func (s *fileSummary) checkFit(r capacity) error {
	byLine := func(a, b messageKind) int { return s.firstOfKind[a] - s.firstOfKind[b] }
	for _, kind := range slices.SortedFunc(maps.Keys(s.firstOfKind), byLine) {
		if r.topicType != apipb.TopicType_TOPIC_TYPE_MIXED && r.topicType != kind.topicType && (r.topicType != apipb.TopicType_TOPIC_TYPE_NORMAL || !kind.lowest) {
			return textfile.AtLine(s.firstOfKind[kind], fmt.Errorf("this is a %s message, and the topic takes %s ones; use another topic, or one of type mixed",
				views.TopicTypeName(kind.topicType), views.TopicTypeName(r.topicType)))
		}
	}
	switch {
	case s.longestDelay > r.maxDelay:
		return textfile.AtLine(s.longestDelayLine, fmt.Errorf("it is due later than max-delay (%s) allows; choose an earlier time, or raise that with `ferry cluster set`",
			units.FormatMillis(r.maxDelay)))
	case r.liteTopics+len(s.liteTopics) > limits.LiteTopics:
		return fmt.Errorf("it names %s, and the topic has %d, which together could pass the limit of %d; delete some, or use another topic",
			units.Count(len(s.liteTopics), "lite topic"), r.liteTopics, limits.LiteTopics)
	case r.transactions+s.transactions > limits.Transactions:
		return fmt.Errorf("it would open %s beside %d undecided ones, and the limit is %d; split it, or end some from `ferry txn list`",
			units.Count(s.transactions, "transaction"), r.transactions, limits.Transactions)
	}
	return nil
}
