package discovery

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var timing = timeouts.Set{Election: 250 * time.Millisecond}

// fixture is node a's directory. Its records and its configuration have b at b:1.
type fixture struct {
	*Directory
	dir     *datadir.Dir
	a, b    *apipb.Member
	servers member.Servers
}

func newFixture(t *testing.T) *fixture {
	dir, err := datadir.Open(t.TempDir(), datadir.Options{Name: "a"})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, dir.Close()) })
	f := &fixture{
		dir: dir, a: &apipb.Member{Id: dir.NodeID(), Name: "a", PeerAddress: "a:1"}, b: &apipb.Member{Id: datadir.NewID(), Name: "b", PeerAddress: "b:1"},
	}
	f.servers = member.Servers{{ID: f.b.Id, Address: "joined:1", Voter: true}}
	f.Directory = New(Config{Dir: dir, Records: func() []*apipb.Member { return []*apipb.Member{f.a, f.b} }, Timeouts: timing, Throttled: hclog.NewNullLogger()})
	return f
}

func movedTo(record *apipb.Member, address string) *apipb.Member {
	moved := record.CloneVT()
	moved.PeerAddress = address
	return moved
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func TestAnAnnouncementOutranksTheRecordForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		want(t, "with no record", f.AddressOf(member.Server{ID: "other", Address: "joined:1"}), "joined:1")
		want(t, "with a record", f.AddressOf(f.servers[0]), "b:1")
		f.NoteAnnouncement(movedTo(f.b, "b:2"), f.servers)
		want(t, "once announced", f.AddressOf(f.servers[0]), "b:2")
		time.Sleep(timing.Announcement())
		want(t, "long after", f.AddressOf(f.servers[0]), "b:1")
	})
}

func TestAnUnlistedCallerIsOnlyAnAnnounceTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.NoteAnnouncement(movedTo(f.b, "b:2"), nil)
		want(t, "the address to dial", f.AddressOf(f.servers[0]), "b:1")
		want(t, "the saved peers", len(f.dir.Peers()), 0)
		want(t, "the targets", f.Targets(f.servers, "leader:1"), []string{"b:1", "b:2", "leader:1"})
		time.Sleep(timing.Announcement() + time.Second)
		want(t, "the targets long after", f.Targets(f.servers, ""), []string{"b:1"})
	})
}

func TestAStateFromBeforeACrashOverwritesNoSavedAddress(t *testing.T) {
	f := newFixture(t)
	saveAll := func(progress Progress) { f.SaveAll(func() (Progress, bool) { return progress, true }) }
	f.SavePeer(f.b.Id, "b:2")
	saveAll(Progress{Behind: true})
	want(t, "while behind", f.savedAddress(f.b.Id), "b:2")
	f.SaveAll(func() (Progress, bool) { return Progress{}, false })
	want(t, "after a failure", f.savedAddress(f.b.Id), "b:2")
	newcomer := datadir.NewID()
	saveAll(Progress{LeaderID: newcomer, LeaderAddress: "c:1"})
	want(t, "once caught up", f.savedAddress(f.b.Id), "b:1")
	want(t, "a leader with no record", f.savedAddress(newcomer), "c:1")
}

func TestAnnounceFollowsGossipOnceAndWithinABound(t *testing.T) {
	round := func(gossip func(address string) []string) (told []string) {
		var mu sync.Mutex
		note := func(address string) {
			mu.Lock()
			defer mu.Unlock()
			told = append(told, address)
		}
		Announce("a:1", []string{"a:1", "b:1"}, func(address string) []string { note(address); return gossip(address) }, func() { note("self") })
		slices.Sort(told)
		return told
	}
	want(t, "a cycle", round(func(string) []string { return []string{"a:1", "b:1", "c:1"} }), []string{"b:1", "c:1", "self"})
	want(t, "endless gossip", len(round(func(address string) []string { return []string{address + "0", address + "1"} })), maxTargets+1)
}

func TestAMoveIsToldFromACopy(t *testing.T) {
	f := newFixture(t)
	var probes atomic.Int64
	runsAt := ""
	copies := CopyDetector{Self: f.a, Directory: f.Directory, Identify: func(_ context.Context, _, address string) *apipb.Member {
		if probes.Add(1); address == runsAt {
			return movedTo(f.b, address)
		}
		return nil
	}}
	f.SavePeer(f.b.Id, "b:2")
	testkit.Must(t, copies.CheckCandidate(t.Context(), f.servers, &peerpb.Sender{Id: f.b.Id, PeerAddress: "b:2"}))
	want(t, "probes for a candidate at its saved address", probes.Load(), 0)
	testkit.Must(t, copies.CheckMove(t.Context(), f.servers, f.b.Id, "b:3"))

	for _, runsAt = range []string{"b:1", "b:2"} {
		err := copies.CheckCandidate(t.Context(), f.servers, &peerpb.Sender{Id: f.b.Id, PeerAddress: "b:3"})
		testkit.WantFault(t, err, apipb.Code_ALREADY_EXISTS, "still runs at "+runsAt)
	}
	testkit.WantFault(t, copies.CheckMove(t.Context(), f.servers, f.a.Id, "a:2"), apipb.Code_ALREADY_EXISTS, "copy of its data folder")

	late, cancel := context.WithCancel(t.Context())
	cancel()
	runsAt = ""
	testkit.WantFault(t, copies.CheckMove(late, f.servers, f.b.Id, "b:3"), apipb.Code_UNAVAILABLE, "no time")
}
