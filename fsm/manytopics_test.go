package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// touch sends some messages to each of the first topics, in one entry, and notes their ids.
func touch(r *rig, sent map[string][]string, topics, each int) {
	var commands []*statepb.Command
	for i := range topics {
		name := "t" + strconv.Itoa(i)
		var messages []*apipb.Message
		for range each {
			id := fmt.Sprint(name, "-", len(sent[name]))
			messages, sent[name] = append(messages, &apipb.Message{Id: id}), append(sent[name], id)
		}
		commands = append(commands, produce(name, messages...))
	}
	batch, _ := r.pack(commands...)
	r.must(r.commit(batch))
}

func TestManyTopicsCostACheckpointNoFileEach(t *testing.T) {
	const topics = 70
	r, sent := newRig(t, 1<<20), map[string][]string{}
	r.do(upgrade())
	checkpoint := func(wantFiles int) []byte {
		t.Helper()
		manifest := r.checkpoint()
		decoded, err := snapshot.DecodeManifest(manifest)
		if files := len(snapshot.FilesIn(decoded, snapshot.IndexDir)); err != nil || files != wantFiles {
			t.Fatalf("the checkpoint has %d index files, not %d: %v", files, wantFiles, err)
		}
		return manifest
	}
	wantAll := func(r *rig) {
		t.Helper()
		for name, ids := range sent {
			if got := r.ids(name); !slices.Equal(got, ids) {
				t.Fatalf("topic %s has %d of its %d messages: %v", name, len(got), len(ids), got)
			}
		}
	}
	touch(r, sent, 2, 100)
	checkpoint(2)
	// The next block of the first two topics is partly in a file, and partly in rows.
	touch(r, sent, topics, 20)
	checkpoint(2)
	touch(r, sent, topics, 20)
	manifest := checkpoint(2)
	wantAll(r)

	installed, replayed := newRig(t, 1<<20), newRig(t, 1<<20)
	installed.install(r, manifest)
	wantAll(installed)
	r.agreesWith(replayed)

	// A checkpoint that is never persisted loses nothing, and a busy topic's rows go to its file.
	touch(r, sent, topics, 1)
	touch(r, sent, 3, 1100)
	abandoned, err := r.Checkpoint()
	r.must(err)
	abandoned.Release()
	wantAll(r)
	checkpoint(3)
	touch(r, sent, 5, 1)
	checkpoint(5)
	r.crash(rand.New(rand.NewPCG(1, 1)))
	wantAll(r)
	r.agreesWith(replayed)
}

func BenchmarkCheckpointOfManyTopics(b *testing.B) {
	for _, topics := range []int{5000, 50_000} {
		b.Run(strconv.Itoa(topics), func(b *testing.B) {
			r, sent := newRig(b, 64<<20), map[string][]string{}
			r.do(upgrade())
			var locked time.Duration
			for b.Loop() {
				b.StopTimer()
				touch(r, sent, topics, 1)
				r.entries[len(r.entries)-1].Data = nil
				b.StartTimer()
				began := time.Now()
				r.checkpoint(func() { locked += time.Since(began) })
			}
			b.ReportMetric(float64(locked.Milliseconds())/float64(b.N), "locked-ms/op")
		})
	}
}

func TestRetentionGoesOnAtOnceForATopicThatUsedUpItsShare(t *testing.T) {
	r, sent := newRig(t, 1<<20), map[string][]string{}
	touch(r, sent, 20, 1)
	touch(r, sent, 1, 500)
	r.now += year
	for _, wantMore := range []bool{true, false} {
		command, err := r.Plan().DueExpiry(r.now)
		r.must(err)
		slices.Sort(command.TopicIds)
		if result := r.do(&statepb.Command{Term: r.term, Kind: &statepb.Command_Expire{Expire: command}}); result.Unfinished != wantMore {
			t.Fatalf("%d messages of %d topics expired, and unfinished is %t", result.Count, len(command.TopicIds), result.Unfinished)
		}
	}
}
