package fsm

import (
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

func TestCheckpointHoldsExactlyItsIndex(t *testing.T) {
	r := newRig(t, 1024)
	visible := r.schedule("visible", 3, 0)
	r.schedule("timer", 3, 100)
	manifest := r.checkpoint(func() {
		r.schedule("after", 3, 0)
		r.now += 100
		r.fireDue()
	})
	follower := newRig(t, 4096)
	follower.install(r, manifest)
	follower.wantTopic(3, visible)
	r.agreesWith(follower)
}

func TestFollowerFetchesOnlyWhatItLacks(t *testing.T) {
	leader, follower := newRig(t, 1024), newRig(t, 1024)
	leader.schedule("old", 100, 0)
	follower.follow(leader)
	follower.checkpoint()
	shared := len(follower.state.Log().Extents()) - 1
	leader.schedule("new", 30, 0)

	fetched := follower.install(leader, leader.checkpoint())
	segments := slices.DeleteFunc(fetched, func(name string) bool { return !strings.HasPrefix(name, snapshot.CommitLogDir) })
	if want := len(leader.state.Log().Extents()) - shared; len(segments) != want || shared < 5 {
		t.Fatalf("fetched %v with %d whole segments at hand; want %d", segments, shared, want)
	}
	leader.agreesWith(follower)
}

func TestStagingResumesAndRefusesBadBytes(t *testing.T) {
	leader, follower := newRig(t, 1<<20), newRig(t, 1<<20)
	leader.schedule("m", 100, 0)
	manifest := leader.checkpoint()
	segment := func() snapshot.File {
		lacking, err := follower.Lacks(manifest)
		follower.must(err)
		return lacking[slices.IndexFunc(lacking, func(file snapshot.File) bool { return strings.HasPrefix(file.Name, snapshot.CommitLogDir) })]
	}

	file := segment()
	if err := follower.Stage(file, strings.NewReader(strings.Repeat("x", int(file.Length)))); err == nil || segment().Staged != 0 {
		t.Fatalf("wrong bytes gave %v, and %d stayed", err, segment().Staged)
	}
	source, err := leader.OpenFile(manifest, file.Name, 0)
	leader.must(err)
	err = follower.Stage(file, io.MultiReader(io.LimitReader(source, 1000), iotest.ErrReader(io.ErrClosedPipe)))
	leader.must(source.Close())
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("a broken transfer gave %v", err)
	}
	follower.crash(rand.New(rand.NewPCG(1, 1)))
	if staged := segment().Staged; staged != 1000 {
		t.Fatalf("the transfer resumes at %d, want 1000", staged)
	}
	follower.install(leader, manifest)
	leader.agreesWith(follower)

	for _, name := range []string{"../" + file.Name, snapshot.RunningMarker, "", snapshot.CommitLogDir + "/../" + file.Name} {
		if _, err := leader.OpenFile(manifest, name, 0); err == nil {
			t.Errorf("opened %q, which the manifest does not list", name)
		}
	}
}

func TestInstallRollsForwardAfterACrash(t *testing.T) {
	leader, follower := newRig(t, 1024), newRig(t, 700)
	leader.schedule("shared", 30, 0)
	follower.follow(leader)
	follower.checkpoint()
	leader.schedule("missed", 30, 1000)
	manifest := leader.checkpoint()

	// The snapshot is committed, and the node dies having moved only some files.
	follower.stage(leader, manifest)
	follower.must(follower.Close())
	decoded, err := snapshot.DecodeManifest(manifest)
	leader.must(err)
	decoded.Files = decoded.Files[:len(decoded.Files)-3]
	follower.must(follower.files.AdoptStaged(decoded))
	follower.snapshot = manifest
	follower.open()
	if follower.Applied() != leader.Applied() {
		t.Fatalf("the follower is at %d, want %d", follower.Applied(), leader.Applied())
	}
	leader.agreesWith(follower)
}

func TestRestoreSupersedesACapturedCheckpoint(t *testing.T) {
	leader, follower := newRig(t, 1024), newRig(t, 1024)
	leader.schedule("a", 5, 100)
	follower.follow(leader)
	captured, err := follower.Checkpoint()
	follower.must(err)
	leader.schedule("b", 5, 100)
	follower.install(leader, leader.checkpoint())
	if _, err := captured.Persist(); !errors.Is(err, errSuperseded) {
		t.Fatalf("persist returned %v", err)
	}
	captured.Release()
	follower.checkpoint()
	leader.agreesWith(follower)
}

func TestFailedSyncStopsTheNode(t *testing.T) {
	r := newRig(t, 1024)
	ids := r.schedule("a", 5, 0)
	checkpoint, err := r.Checkpoint()
	r.must(err)
	r.disk.failSync = true
	if _, err := checkpoint.Persist(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("persist returned %v", err)
	}
	if _, err := r.Checkpoint(); err == nil || r.Apply(nil) == nil {
		t.Fatal("the node carries on after a failed fsync")
	}
	r.crash(rand.New(rand.NewPCG(1, 1)))
	r.wantTopic(0, ids)
}

func TestRetainKeepsWhatAReaderNeeds(t *testing.T) {
	r := newRig(t, 1024)
	ids := r.schedule("a", 5, 0)
	old := r.checkpoint()
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
	checkpoint, err := r.Checkpoint()
	r.must(err)
	_, err = checkpoint.Persist()
	r.must(err)

	r.must(r.Retain(old))
	follower := newRig(t, 1024)
	follower.install(r, old)
	follower.wantTopic(0, ids)

	r.must(r.Retain())
	indexes, _ := filepath.Glob(r.folder.Path(snapshot.IndexDir, "*"))
	checkpoints, _ := filepath.Glob(r.folder.Path(snapshot.CheckpointsDir, "*"))
	if len(indexes) != 0 || len(checkpoints) != 1 || r.DirtyBytes() != 0 {
		t.Fatalf("left %v and %v, with %d dirty bytes", indexes, checkpoints, r.DirtyBytes())
	}
}

func flipByte(t *testing.T, path string, offset int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	var one [1]byte
	_, readErr := file.ReadAt(one[:], offset)
	_, writeErr := file.WriteAt([]byte{one[0] ^ 1}, offset)
	if err := errors.Join(readErr, writeErr, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestDamageIsNeverServedAndFailsTheHash(t *testing.T) {
	for _, dir := range []string{snapshot.CommitLogDir, snapshot.IndexDir} {
		r := newRig(t, 1024)
		r.schedule("m", 1, 0)
		r.checkpoint()
		files, _ := filepath.Glob(r.folder.Path(dir, "*"))
		flipByte(t, files[0], 50)

		if hash, err := r.Hash(t.Context(), r.do(verify()).Index); err == nil || !strings.Contains(err.Error(), "checksum") {
			t.Errorf("%s: the hash is %q, %v", dir, hash, err)
		}
		batch, waiting := r.pack(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 1}}})
		_ = r.commit(batch)
		result, err := r.wait(waiting[0])
		if err == nil {
			_, err = r.Query().Read(result.TopicId, result.Leased[0])
		}
		if code := fault.CodeOf(err); code != apipb.Code_DAMAGED && code != apipb.Code_OUTCOME_UNKNOWN {
			t.Errorf("%s: a receive gave %v", dir, err)
		}
	}
}

func TestHashTellsStatesApart(t *testing.T) {
	lease := &statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 3, InvisibleMs: 1000}}}
	ack := func(r *rig, which int) {
		r.schedule("m", 3, 0)
		result := r.do(lease)
		r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{claimOf(result, result.Leased[which])}}}})
	}
	seen := make(map[string]string)
	for name, history := range map[string]func(*rig){
		"nothing":       func(*rig) {},
		"a message":     func(r *rig) { r.schedule("a", 1, 0) },
		"another body":  func(r *rig) { r.schedule("b", 1, 0) },
		"a timer":       func(r *rig) { r.schedule("a", 1, 100) },
		"another timer": func(r *rig) { r.schedule("b", 1, 100) },
		"an ack":        func(r *rig) { ack(r, 1) },
		"another ack":   func(r *rig) { ack(r, 2) },
	} {
		r := newRig(t, 1024)
		history(r)
		hash, err := r.Hash(t.Context(), r.do(verify()).Index)
		r.must(err)
		if other, taken := seen[hash]; taken {
			t.Errorf("%s and %s have one hash", name, other)
		}
		seen[hash] = name
	}
}

func TestNewerAndBrokenInputIsRefused(t *testing.T) {
	r := newRig(t, 1024)
	r.do(barrier())
	sound := r.checkpoint()
	newer, flipped := slices.Clone(sound), slices.Clone(sound)
	binary.LittleEndian.PutUint32(newer[4:], binary.LittleEndian.Uint32(sound[4:])+1)
	flipped[len(flipped)-1] ^= 1
	escaping, err := snapshot.EncodeManifest(&statepb.Manifest{KeyedDir: "checkpoints/1", Files: []*statepb.Manifest_File{{Name: "index/.."}}})
	r.must(err)
	for want, manifest := range map[string][]byte{"newer Ferry": newer, "checksum": flipped, "not a manifest": {}, "names the file": escaping} {
		if _, err := Open(Config{Dir: t.TempDir(), Manifest: manifest}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("open returned %v, want %q", err, want)
		}
	}

	header := proposal.NewTable().Pack(epoch, nil).Data()
	for want, data := range map[string][]byte{
		"unknown to this program": append(slices.Clone(header), 3, 0xfa, 0x7f, 0),
		"entry has version 2":     append([]byte{2}, header[1:]...),
		"past the end":            append(slices.Clone(header), 9, 1),
		"too few":                 {1},
	} {
		if err := newRig(t, 1024).Apply([]proposal.Entry{{Index: 1, Term: 1, Data: data}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("apply returned %v, want %q", err, want)
		}
	}
}

func TestAQueryThatMeetsDamageLeavesTheNodeRunning(t *testing.T) {
	r := newRig(t, 1024)
	r.schedule("m", 1, 0)
	r.checkpoint()
	files, _ := filepath.Glob(r.folder.Path(snapshot.IndexDir, "*"))
	flipByte(t, files[0], 50)
	if _, _, err := r.find(&apipb.FindRequest{MessageId: "m-000"}); fault.CodeOf(err) != apipb.Code_DAMAGED {
		t.Errorf("a search through a damaged index gave %v", err)
	}
	_, err := state.Read(r.guard.ReadOnly(), func(*state.View) (any, error) {
		r.state.KV.Fail(syscall.EMFILE)
		return nil, nil
	})
	if fault.CodeOf(err) != apipb.Code_UNAVAILABLE {
		t.Errorf("a query whose KV read failed gave %v", err)
	}
	r.do(produce("other", &apipb.Message{Id: "later"}))
}
