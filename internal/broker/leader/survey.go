package leader

import (
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const surveyPeriod = time.Second

// rosterKeeper asks the nodes which classic consumers are connected, drops those that have gone,
// and frees the locks that are no longer renewed. It asks nothing while there are no members.
type rosterKeeper struct {
	*term
	sessions  *sessions
	notices   *rosterNotifier
	conflicts *conflictWatch
	lockClock func() time.Time
	applied   indexTimes

	// mu is held while a drop is proposed. So a heartbeat either prevents the drop, or sees its result.
	mu     sync.Mutex
	absent map[uint64]absence

	// confirmed has the members that the last survey found, and those that have been heard since.
	confirmedMu sync.Mutex
	confirmed   map[uint64]bool
}

// heard notes a member's heartbeat.
func (k *rosterKeeper) heard(key uint64) {
	k.confirmedMu.Lock()
	if k.confirmed == nil {
		k.confirmed = make(map[uint64]bool)
	}
	k.confirmed[key] = true
	k.confirmedMu.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.absent, key)
}

// unconfirmed returns those of some members that this leader has not lately found connected.
func (k *rosterKeeper) unconfirmed(group plan.Roster, ids []string) []string {
	k.confirmedMu.Lock()
	defer k.confirmedMu.Unlock()
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return k.confirmed[MemberKey(group.Group, id, group.Member(id).User)] })
}

func (k *rosterKeeper) run() {
	defer k.conflicts.update(nil, nil)
	for last := time.Now(); k.sleep(surveyPeriod, nil); {
		k.expireLocks()
		// If this fails, storage has, and the process is ending.
		groups, _ := k.fsm.Plan().Rosters(k.shard.Now())
		var seen attendance
		if len(groups) > 0 {
			seen = k.survey()
		}
		elapsed := time.Since(last)
		last = last.Add(elapsed)
		k.dropAbsent(groups, seen, elapsed)
		k.confirmedMu.Lock()
		k.confirmed = seen.present
		k.confirmedMu.Unlock()
		k.excuseIdle(groups)
		k.conflicts.update(groups, seen.doubled)
	}
}

// attendance joins the answers of all nodes.
type attendance struct{ present, departed, doubled map[uint64]bool }

func (k *rosterKeeper) survey() attendance {
	all := attendance{make(map[uint64]bool), make(map[uint64]bool), make(map[uint64]bool)}
	var mu sync.Mutex
	add := func(set map[uint64]bool, keys []uint64) {
		mu.Lock()
		defer mu.Unlock()
		for _, key := range keys {
			set[key] = true
		}
	}
	k.onEveryNode(func(node *apipb.Member) {
		answer := k.nodes.Attendance(k.active, node)
		add(all.present, answer.GetPresent())
		add(all.departed, answer.GetDeparted())
		add(all.doubled, answer.GetDoubled())
	})
	return all
}

func (k *rosterKeeper) dropAbsent(groups []plan.Roster, seen attendance, elapsed time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	absent := make(map[uint64]absence)
	var gone []*statepb.LeaveRoster_Member
	for _, group := range groups {
		for _, member := range group.Members {
			key := MemberKey(group.Group, member.ClientId, member.User)
			if seen.present[key] {
				continue
			}
			if absent[key] = k.absent[key].extend(elapsed, seen.departed[key]); absent[key].final() {
				gone = append(gone, &statepb.LeaveRoster_Member{Group: group.Group, ClientId: member.ClientId, User: member.User})
			}
		}
	}
	k.absent = absent
	for batch := range slices.Chunk(gone, limits.Batch) {
		if k.proposeOwn(&statepb.Command{Kind: &statepb.Command_LeaveRoster{LeaveRoster: &statepb.LeaveRoster{Members: batch}}}) == nil {
			return
		}
		for _, member := range batch {
			k.notices.rebalance(member.Group)
		}
	}
}

func (k *rosterKeeper) expireLocks() {
	index := k.fsm.Applied()
	now := k.lockClock()
	k.applied.note(index, now)
	for command := k.applied.expiry(now); ; k.notices.locksExpired() {
		if due, _ := k.fsm.Plan().LocksExpire(command); !due || k.proposeOwn(&statepb.Command{Kind: &statepb.Command_ExpireLocks{ExpireLocks: command}}) == nil {
			return
		}
	}
}

// excuseIdle clears the idle topics of each group that has gRPC consumers, which finish its backlog.
func (k *rosterKeeper) excuseIdle(groups []plan.Roster) {
	for i, group := range groups {
		if len(group.Idle) > 0 && len(k.sessions.liveIDs(group.Group)) > 0 {
			groups[i].Idle = nil
		}
	}
}
