package fsm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func newRoot() *statepb.Root {
	return &statepb.Root{FeatureLevel: 1, Settings: &apipb.Settings{
		AutoCreate: new(true), MaxDelayMs: millis(3650 * 24 * time.Hour), CancelMemoryMs: millis(time.Hour),
		DedupWindowMs: millis(2 * time.Minute), DiskWatermarkPercent: new(uint32(90)),
		LiteSubscriptionTimeoutMs: millis(3 * time.Minute),
		TxnCheckAfterMs:           millis(6 * time.Second), TxnCheckEveryMs: millis(30 * time.Second),
	}}
}

func (f *FSM) loadRoot() error {
	f.root = &statepb.Root{}
	if !f.keyed.Read(kv.TableRoot.Key(), f.root) {
		f.root = newRoot()
	}
	f.memos, f.root.Memos = loadMemos(f.root.Memos), nil
	f.heldPolls, f.root.HeldPolls = loadMemos(f.root.HeldPolls), nil
	f.publishCluster()
	f.loadUsers()
	if f.root.FeatureLevel > FeatureLevel {
		return fmt.Errorf("the data is at feature level %d, and this program knows %d; run a newer Ferry", f.root.FeatureLevel, FeatureLevel)
	}
	return nil
}

// flush writes what is kept hot in memory to the keyed store.
func (f *FSM) flush() {
	f.root.Memos, f.root.HeldPolls = f.memos.list, f.heldPolls.list
	f.keyed.Write(kv.TableRoot.Key(), f.root)
	f.root.Memos, f.root.HeldPolls = nil, nil
	f.queues.Flush()
	f.timers.Flush()
	f.liteTopics.Flush()
}

// publishCluster shares the root's rarely changed parts with readers that take
// no lock. Those parts are replaced, never changed.
func (f *FSM) publishCluster() {
	f.cluster.Store(&statepb.Root{Settings: f.root.Settings, Members: f.root.Members, HandleKey: f.root.HandleKey, FeatureLevel: f.root.FeatureLevel, Fork: f.root.Fork})
}

// Settings returns the replicated settings, which the caller must not change.
func (f *FSM) Settings() *apipb.Settings { return f.cluster.Load().Settings }

// Members returns the nodes in id order. The caller must not change them.
func (f *FSM) Members() []*apipb.Member { return f.cluster.Load().Members }

// HandleKey signs handles. It is empty until the first cleanup command.
func (f *FSM) HandleKey() []byte { return f.cluster.Load().HandleKey }

func (f *FSM) setSettings(change *apipb.Settings, result *statepb.Result) {
	f.root.Settings = f.root.Settings.CloneVT()
	proto.Merge(f.root.Settings, change)
	f.publishCluster()
	result.Settings = f.root.Settings
}

// putMember adds or updates a member, and drops any that it replaces.
func (f *FSM) putMember(member *apipb.Member, replaces ...string) error {
	if member.FeatureLevel < f.root.FeatureLevel {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %s knows feature level %d, and the cluster is at %d; upgrade the node",
			fault.Quote(member.Name), member.FeatureLevel, f.root.FeatureLevel)
	}
	others := f.membersWithout(append(replaces, member.Id)...)
	if slices.ContainsFunc(others, func(other *apipb.Member) bool { return other.Name == member.Name }) {
		return fault.New(apipb.Code_ALREADY_EXISTS, "another node is named %s; remove it with `ferry cluster remove`, or choose another --name",
			fault.Quote(member.Name))
	}
	f.setMembers(append(others, member))
	return nil
}

func (f *FSM) removeMember(command *statepb.RemoveMember) error {
	if command.Successor != nil {
		return f.putMember(command.Successor, command.Id)
	}
	f.setMembers(f.membersWithout(command.Id))
	return nil
}

func (f *FSM) membersWithout(ids ...string) []*apipb.Member {
	return slices.DeleteFunc(slices.Clone(f.root.Members), func(member *apipb.Member) bool { return slices.Contains(ids, member.Id) })
}

// setMembers raises the feature level to what every member knows, even one that
// is down. It never lowers it.
func (f *FSM) setMembers(members []*apipb.Member) {
	slices.SortFunc(members, func(a, b *apipb.Member) int { return strings.Compare(a.Id, b.Id) })
	f.root.Members = members
	if len(members) > 0 {
		least := slices.MinFunc(members, func(a, b *apipb.Member) int { return int(a.FeatureLevel) - int(b.FeatureLevel) })
		f.raiseLevel(least.FeatureLevel)
	}
	f.publishCluster()
}
