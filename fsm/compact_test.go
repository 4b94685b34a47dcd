package fsm

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const year = 365 * 24 * 3_600_000

func (r *rig) diskUse(dir string) (files int, bytes int64) {
	r.t.Helper()
	r.must(filepath.WalkDir(r.folder.Path(dir), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		files, bytes = files+1, bytes+info.Size()
		return err
	}))
	return files, bytes
}

// leaveDedupWindow lets time pass with nothing but what the leader would do.
func (r *rig) leaveDedupWindow() {
	r.t.Helper()
	r.now += 2*60_000 + 1
	for _, due := range []bool{true, false} {
		cleanup, err := r.Plan().DueCleanup(r.now, nil)
		if r.must(err); (cleanup != nil) != due {
			r.t.Fatalf("the cleanup is %v; exactly one should be due", cleanup)
		}
		if due {
			r.do(&statepb.Command{Kind: &statepb.Command_Cleanup{Cleanup: cleanup}})
		}
	}
}

func TestLongFarTimersDoNotPinTheDisk(t *testing.T) {
	const segment, retained = 32 << 10, 256 << 10
	r := newRig(t, segment)
	r.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{
		Name: "t", Config: &apipb.TopicConfig{MaxBytes: new(int64(retained))},
	}}})
	var far []string
	for round := 0; r.state.Log().End() < 20*retained; round++ {
		far = append(far, r.schedule(fmt.Sprint("far", round), 1, year)...)
		r.schedule(fmt.Sprint("now", round), 80, 0)
		r.now += 30_000
		r.expireDue()
		if round%8 != 0 {
			continue
		}
		r.compactAll()
		if files, bytes := r.diskUse(snapshot.CommitLogDir); bytes > 2*retained || files > 2*retained/segment {
			t.Fatalf("after %d bytes the commit log takes %d, in %d files", r.state.Log().End(), bytes, files)
		}
	}
	r.crash(rand.New(rand.NewPCG(1, 1)))
	r.now = epoch + year
	r.expireDue()
	r.fireDue()
	r.wantTopic(0, far)
	r.agreesWith(newRig(t, 1<<20))
}

func TestCancelledTimersGiveTheirDiskBack(t *testing.T) {
	r := newRig(t, 32<<10)
	messages, ids := timers("timer", 3000, year)
	result := r.do(produce("t", messages...))
	_, before := r.diskUse(snapshot.CommitLogDir)
	cancel, kept := &statepb.Cancel{Topic: "t"}, []string(nil)
	for i, stored := range result.Stored {
		if i%10 == 0 {
			kept = append(kept, ids[i])
		} else {
			cancel.Names = append(cancel.Names, &statepb.TimerName{TopicId: result.TopicId, Position: stored.Position})
		}
	}
	r.do(&statepb.Command{Kind: &statepb.Command_Cancel{Cancel: cancel}})

	// Dedup keeps a stub of each, which is enough to refuse a resend.
	r.compactAll()
	_, withStubs := r.diskUse(snapshot.CommitLogDir)
	r.crash(rand.New(rand.NewPCG(1, 1)))
	again := r.do(produce("t", messages...)).Stored
	if slices.ContainsFunc(again, func(stored *statepb.Stored) bool { return !stored.Duplicate }) {
		t.Fatal("a resend brought a cancelled timer back")
	}

	r.leaveDedupWindow()
	r.compactAll()
	if _, after := r.diskUse(snapshot.CommitLogDir); withStubs > before/2 || after > before/5 {
		t.Fatalf("the commit log went from %d bytes to %d, and then to %d", before, withStubs, after)
	}
	follower := newRig(t, 1024)
	follower.install(r, r.snapshot)
	r.now = epoch + year
	r.fireDue()
	r.wantTopic(0, kept)
	r.agreesWith(follower)
}

func TestDeletedTopicGivesItsDiskBack(t *testing.T) {
	r := newRig(t, 8<<10)
	r.schedule("visible", 500, 0)
	r.schedule("pending", 500, year)
	r.do(produce("other", &apipb.Message{Id: "stays"}))
	r.checkpoint()
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
	r.checkpoint()
	r.crash(rand.New(rand.NewPCG(1, 1)))
	r.leaveDedupWindow()
	r.compactAll()
	segments, bytes := r.diskUse(snapshot.CommitLogDir)
	if indexes, _ := r.diskUse(snapshot.IndexDir); segments != 2 || bytes > 9<<10 || indexes != 1 || len(r.ids("other")) != 1 {
		t.Fatalf("%d segments of %d bytes, and %d indexes, are left", segments, bytes, indexes)
	}
}

func TestLeaseThatRetentionOvertakesIsNotDamage(t *testing.T) {
	r := newRig(t, 256)
	r.schedule("m", 5, 0)
	result := r.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 1}}})
	r.now += year
	r.expireDue()
	r.compactAll()
	if delivery, err := r.Query().Read(result.TopicId, result.Leased[0]); delivery != nil || err != nil {
		t.Fatalf("read %v, %v", delivery, err)
	}
	if r.logged.count("retention took unread messages: topic=t group=g count=5") != 1 {
		t.Fatalf("the log says:\n%s", r.logged.text.String())
	}
	// The same record missing from under a live offset is damage.
	if _, err := r.Query().Read(result.TopicId, &statepb.Leased{Offset: 5, Position: result.Leased[0].Position}); err == nil {
		t.Fatal("a dead reference was skipped")
	}
}

func TestAColdPackIsCompactedAtLessGarbage(t *testing.T) {
	const count = 7000
	r := newRig(t, 2<<20)
	messages, _ := timers("timer", count, year)
	sent := r.do(produce("t", messages...))
	r.schedule("filler", 2*count, year)
	r.leaveDedupWindow()
	cancel := func(from, to int) int64 {
		command := &statepb.Cancel{Topic: "t"}
		for _, stored := range sent.Stored[from:to] {
			command.Names = append(command.Names, &statepb.TimerName{TopicId: sent.TopicId, Position: stored.Position})
		}
		r.do(&statepb.Command{Kind: &statepb.Command_Cancel{Cancel: command}})
		r.compactAll()
		r.compactAll()
		return r.state.Log().Extents()[0].Length
	}
	if first, second := cancel(0, count*6/10), cancel(count*6/10, count*7/10); first >= 1<<20 || second > first*9/10 {
		t.Fatalf("the first segment went to %d bytes, and then to %d", first, second)
	}
}

// Otherwise the node would exit, replay the entry, and exit again.
func TestARecordThatApplyCannotFindIsDamage(t *testing.T) {
	r := newRig(t, 32<<10)
	r.schedule("m", 1, 0)
	if _, err := record.ReadLive(r.state.Log(), r.state.Log().End()+1); !disk.IsDamage(err) {
		t.Fatalf("the failure is %v", err)
	}
}
