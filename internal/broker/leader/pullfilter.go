package leader

import (
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// filteredQueues bounds plainFilters, whose filters may have 64 KiB each.
const filteredQueues = 1024

// plainFilters has the filter of each queue's last plain pull. A commit carries none, and a
// consumer that is assigned its queues may have put none in its heartbeats.
type plainFilters struct {
	last *lru.Cache[plainQueue, *statepb.Filter]
}

type plainQueue struct {
	group, topic string
	id           uint32
}

func newPlainFilters() plainFilters {
	last, _ := lru.New[plainQueue, *statepb.Filter](filteredQueues) // It refuses only a size below 1.
	return plainFilters{last}
}

func (f plainFilters) of(queue *statepb.GroupQueue) *statepb.Filter {
	selection, _ := f.last.Get(plainQueue{queue.Group, queue.Topic, queue.Id})
	return selection
}

func (f plainFilters) note(queue *statepb.GroupQueue, selection *statepb.Filter) {
	if filter.Same(f.of(queue), selection) {
		return
	}
	if selection == nil {
		f.last.Remove(plainQueue{queue.Group, queue.Topic, queue.Id})
		return
	}
	// The texts share the memory of a request.
	kept := &statepb.Filter{TagHashes: selection.TagHashes, Tags: strings.Clone(selection.Tags), Sql: strings.Clone(selection.Sql)}
	f.last.Add(plainQueue{strings.Clone(queue.Group), strings.Clone(queue.Topic), queue.Id}, kept)
}

// assumedMember is whom a pull was first taken to be from, if no heartbeat on its connection has said.
type assumedMember struct {
	noted       bool
	fingerprint uint64
}

// changed reports whether such a pull must end, because its client may have subscribed anew since it sent it.
func (a *assumedMember) changed(request *forwardpb.PullRequest, member *statepb.Consumer) bool {
	if !a.noted {
		a.noted, a.fingerprint = true, member.GetFingerprint()
	}
	return request.Queue.ClientId == "" && !request.Lite && a.fingerprint != member.GetFingerprint()
}

// plainFilter is the pull's own filter, or else that of its member's heartbeat.
func plainFilter(request *forwardpb.PullRequest, member *statepb.Consumer) (*statepb.Filter, error) {
	own := request.Filter
	for _, subscribed := range member.GetSubscriptions() {
		// Go's pulls call their SQL tags.
		if sql := subscribed.Filter.GetSql(); subscribed.Topic == request.Queue.Topic && (own == nil || sql != "" && sql == own.Tags) {
			return subscribed.Filter, nil
		}
	}
	if own == nil {
		return nil, nil
	}
	return filter.Of(&apipb.ReceiveRequest{TagFilter: own.Tags, SqlFilter: own.Sql})
}

func keepMatching(response *forwardpb.PullResponse, sql string) error {
	condition, err := filter.ParseSQL(sql)
	if err == nil {
		response.Deliveries = slices.DeleteFunc(response.Deliveries, func(d *apipb.Delivery) bool { return !condition.Matches(query.Subject(d.Message)) })
	}
	return err
}
