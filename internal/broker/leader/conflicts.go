package leader

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// conflictLogPeriod is the least time between two lines about one kind of conflict in one group.
const conflictLogPeriod = 10 * time.Minute

// conflictWatch logs and counts the groups whose classic consumers are set up wrongly.
type conflictWatch struct {
	logger hclog.Logger
	// gauge has the label kind. It may be nil.
	gauge *prometheus.GaugeVec

	// onlyIdle leaves the other conflicts to shard 0, since every shard has the same members.
	onlyIdle func() bool

	// groups and counted belong to update's caller. The leaders on one node share the gauge.
	groups  map[string]*watchedGroup
	counted map[apipb.ConflictKind]int

	mu      sync.Mutex
	doubled map[uint64]bool
}

type watchedGroup struct {
	// disagreements is of these members. Finding them is costly, and members seldom change.
	members       []*statepb.Consumer
	disagreements []*apipb.Conflict
	logged        map[apipb.ConflictKind]time.Time
}

// update takes every group that has members, and the members that two processes claim to be.
func (w *conflictWatch) update(groups []plan.Roster, doubled map[uint64]bool) {
	w.mu.Lock()
	w.doubled = doubled
	w.mu.Unlock()
	known, counts := w.groups, make(map[apipb.ConflictKind]int)
	w.groups = make(map[string]*watchedGroup, len(groups))
	for _, group := range groups {
		watched := known[group.Group]
		if watched == nil {
			watched = &watchedGroup{logged: make(map[apipb.ConflictKind]time.Time)}
		}
		if w.groups[group.Group] = watched; !slices.Equal(watched.members, group.Members) {
			watched.members, watched.disagreements = group.Members, roster.Conflicts(group.Members)
		}
		for _, conflict := range slices.Concat(watched.disagreements, w.others(group)) {
			if conflict.Kind != apipb.ConflictKind_CONFLICT_KIND_IDLE_BACKLOG && w.onlyIdle() {
				continue
			}
			counts[conflict.Kind]++
			if last, logged := watched.logged[conflict.Kind]; !logged || time.Since(last) >= conflictLogPeriod {
				watched.logged[conflict.Kind] = time.Now()
				w.logger.Warn("the classic consumers of a group are in conflict", "group", group.Group, "kind", conflictWord(conflict.Kind), "detail", explain(group.Group, conflict))
			}
		}
	}
	for number := range apipb.ConflictKind_name {
		if kind := apipb.ConflictKind(number); kind != apipb.ConflictKind_CONFLICT_KIND_UNSPECIFIED && w.gauge != nil {
			w.gauge.WithLabelValues(conflictWord(kind)).Add(float64(counts[kind] - w.counted[kind]))
		}
	}
	w.counted = counts
}

// of returns a group's conflicts, each with its message.
func (w *conflictWatch) of(group plan.Roster) []*apipb.Conflict {
	conflicts := slices.Concat(roster.Conflicts(group.Members), w.others(group))
	for _, conflict := range conflicts {
		conflict.Message = explain(group.Group, conflict)
	}
	return conflicts
}

// others returns the conflicts that a list of members does not show by itself.
func (w *conflictWatch) others(group plan.Roster) (conflicts []*apipb.Conflict) {
	w.mu.Lock()
	doubled := w.doubled
	w.mu.Unlock()
	isDoubled := func(m *statepb.Consumer) bool {
		return len(doubled) > 0 && doubled[MemberKey(group.Group, m.ClientId, m.User)]
	}
	if i := slices.IndexFunc(group.Members, isDoubled); i >= 0 {
		conflicts = append(conflicts, &apipb.Conflict{Kind: apipb.ConflictKind_CONFLICT_KIND_CLIENT_ID, ClientIds: []string{group.Members[i].ClientId}})
	}
	if len(group.Idle) > 0 {
		conflicts = append(conflicts, &apipb.Conflict{Kind: apipb.ConflictKind_CONFLICT_KIND_IDLE_BACKLOG, Topic: group.Idle[0]})
	}
	return conflicts
}

// conflictWord turns CONFLICT_KIND_CLIENT_ID into client_id.
func conflictWord(kind apipb.ConflictKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "CONFLICT_KIND_"))
}

func explain(group string, conflict *apipb.Conflict) string {
	client := func(i int) string { return fault.Quote(conflict.ClientIds[i]) }
	switch conflict.Kind {
	case apipb.ConflictKind_CONFLICT_KIND_TOPICS:
		return fmt.Sprintf("%s subscribes to topic %q and %s does not, so a topic that both read may come twice; give them the same topics, or two groups",
			client(0), conflict.Topic, client(1))
	case apipb.ConflictKind_CONFLICT_KIND_FILTERS:
		return fmt.Sprintf("%s and %s filter topic %q differently, so a message waits while its queue is with the one that does not want it; give them one filter, or two groups",
			client(0), client(1), conflict.Topic)
	case apipb.ConflictKind_CONFLICT_KIND_MODELS:
		return fmt.Sprintf("%s and %s differ in whether they push, pull or broadcast, so messages may come twice; give each kind its own group", client(0), client(1))
	case apipb.ConflictKind_CONFLICT_KIND_CLIENT_ID:
		return fmt.Sprintf("several processes use the client id %s, so they read the same queues, and get messages twice; give each its own instanceName", client(0))
	}
	return fmt.Sprintf("its consumers all broadcast, so none finishes its backlog in topic %[2]q, which stays on disk; "+
		"run a clustering consumer to finish it, or give it up with `ferry group forget %[1]s --topic %[2]s`", group, conflict.Topic)
}
