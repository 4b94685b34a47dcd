package members

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/singleflight"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// A push consumer's pull is served with the filter of its heartbeat. The client filters the reply
// again, by the subscription that it had when it built the pull, and commits past what it drops.
// So the two must be the same.
//
// Java's pulls say which subscription that was, by its version. But a rebalance changes the version
// too, and the heartbeat that should tell of either is left out if another is under way. RocketMQ then
// refuses the pulls for up to 30 s. Ferry asks the client whether its filter is still the same.

// versionTimeout is how long a pull waits for that answer.
const versionTimeout = 2 * time.Second

var (
	errNoSubscription = serve.Refuse(remoting.NoSubscription, "no heartbeat on this connection has subscribed the group to this topic; the client's next one will")
	errOtherFilter    = serve.Refuse(remoting.StaleSubscription, "the pull is for another subscription than the client's latest heartbeat; the client will pull again")
)

// connFilters is what one connection's heartbeats have subscribed to.
type connFilters struct {
	asking singleflight.Group

	mu sync.Mutex
	// first is when the first heartbeat arrived.
	first  time.Time
	groups map[string]groupFilters
}

type groupFilters struct {
	// fingerprint is the member's, or 0 if its pulls need none. Since is when it changed.
	fingerprint uint64
	since       time.Time
	// topics is nil for a pull consumer, whose pulls carry their filters.
	topics map[string]versionedFilter
}

// keptVersions bounds a filter's versions. A pull for an older one is refused, and repeated.
const keptVersions = 8

// versionedFilter is a hash of an expression, and the last versions that it is known to have had.
// It may have had another expression between them.
type versionedFilter struct {
	expression uint64
	versions   []int64
}

func versioned(s subscriptionData) versionedFilter {
	return versionedFilter{xxhash.Sum64String(s.Expression), []int64{s.Version}}
}

// after adds the versions of an earlier filter, if that has the same expression.
func (f versionedFilter) after(earlier versionedFilter) versionedFilter {
	if f.expression == earlier.expression {
		versions := slices.Compact(slices.Concat(earlier.versions, f.versions))
		f.versions = versions[max(0, len(versions)-keptVersions):]
	}
	return f
}

func filtersOf(conn *serve.Conn) *connFilters {
	return serve.StateOf(conn, func() *connFilters { return &connFilters{} })
}

func (c consumerData) filters(member *statepb.Consumer, within serve.Namespace) (filters groupFilters) {
	if member.Kind != statepb.ConsumerKind_CONSUMER_KIND_PULL {
		filters.fingerprint = member.Fingerprint
	}
	if c.Type != pullConsumer {
		filters.topics = make(map[string]versionedFilter)
		for _, subscription := range c.Subscriptions {
			if !strings.HasPrefix(subscription.Topic, remoting.RetryPrefix) {
				filters.topics[within.Topic(subscription.Topic)] = versioned(subscription)
			}
		}
	}
	return filters
}

// set takes all the groups of a heartbeat.
func (f *connFilters) set(groups map[string]groupFilters, arrived time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, group := range groups {
		old := f.groups[name]
		if group.since = arrived; group.fingerprint == old.fingerprint {
			group.since = old.since
		}
		for topic, filter := range group.topics {
			group.topics[topic] = filter.after(old.topics[topic])
		}
		groups[name] = group
	}
	if f.groups = groups; f.first.IsZero() {
		f.first = arrived
	}
}

func (f *connFilters) remove(group string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.groups, group)
}

// IdentifyPull tells the leader which heartbeat a pull belongs to, or refuses a pull that its client
// built for another subscription.
func IdentifyPull(call *serve.Call, request *forwardpb.PullRequest) error {
	if request.Queue.Topic == "" { // The client drops nothing from its retry queue.
		return nil
	}
	f, fields := filtersOf(call.Conn), call.Read()
	version := fields.Int64Or("subVersion", 0)
	if err := fields.Err(); err != nil {
		return err
	}
	known, err := f.match(call, request, version)
	if err == nil && !known {
		f.askVersions(call, request.Queue)
		if known, err = f.match(call, request, version); err == nil && !known {
			return errOtherFilter
		}
	}
	return err
}

// match completes the request, and reports whether its version is known to be one of the heartbeat's filter.
func (f *connFilters) match(call *serve.Call, request *forwardpb.PullRequest, version int64) (known bool, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	queue, own := request.Queue, request.Filter
	if f.first.IsZero() || call.Arrived().Before(f.first) {
		queue.ClientId = ""
		return true, nil
	}
	group, joined := f.groups[queue.Group]
	filter, subscribed := group.topics[queue.Topic]
	queue.Fingerprint = group.fingerprint
	switch {
	case request.Lite || joined && group.topics == nil || !joined && own != nil:
		return true, nil
	case !subscribed:
		return false, errNoSubscription
	case call.Arrived().Before(group.since):
		return false, errOtherFilter
	case own == nil: // Go gives the version 0.
		return version == 0 || slices.Contains(filter.versions, version), nil
	case xxhash.Sum64String(own.Tags+own.GetSql()) != filter.expression:
		return false, errOtherFilter
	}
	return true, nil
}

// askVersions learns the present version of each filter that the client has not changed. All of a
// consumer's queues share one request.
func (f *connFilters) askVersions(call *serve.Call, queue *forwardpb.Queue) {
	_, _, _ = f.asking.Do(queue.Group, func() (any, error) {
		ctx, cancel := context.WithTimeout(call, versionTimeout)
		defer cancel()
		report := askForReport(ctx, call.Conn, call.Request.Fields.Get("consumerGroup"), queue.ClientId)
		f.mu.Lock()
		defer f.mu.Unlock()
		topics := f.groups[queue.Group].topics
		for _, subscription := range report.Subscriptions {
			topic := call.Namespace.Topic(subscription.Topic)
			if filter, subscribed := topics[topic]; subscribed && filter.expression == versioned(subscription).expression {
				topics[topic] = versioned(subscription).after(filter)
			}
		}
		return nil, nil
	})
}
