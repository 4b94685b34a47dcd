package fsm

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// flood sends small messages to a topic, spread over a time.
func (r *rig) flood(topic string, count int, millis int64) {
	const batch = 10_000
	for sent := 0; sent < count; sent += batch {
		command := &statepb.Produce{Topic: topic}
		for i := range batch {
			command.Messages = append(command.Messages, &statepb.Produced{Id: strconv.Itoa(len(r.entries)*batch + i), Message: []byte{0}})
		}
		r.now += millis * batch / int64(count)
		r.do(&statepb.Command{Kind: &statepb.Command_Produce{Produce: command}})
	}
}

func TestLongTheDefaultDedupWindowHoldsAtAnyRate(t *testing.T) {
	t.Parallel()
	r := newRig(t, 64<<20)
	r.do(upgrade())
	r.do(&statepb.Command{Kind: &statepb.Command_SetSettings{SetSettings: &apipb.Settings{DedupWindowMs: new(int64(hour))}}})
	repeats := func() bool {
		return r.do(r.fingerprinted("", produce("t", &apipb.Message{Id: "once"}))).Stored[0].Duplicate
	}
	held := func() int64 {
		window, err := r.Plan().DedupWindow(r.now)
		r.must(err)
		return window.HeldMillis
	}
	repeats()
	r.flood("other", dedup.MaxSends+2*dedup.SendsPerMark, 38_000)
	if r.now = epoch + 120_000; !repeats() || held() != 120_000 {
		t.Fatalf("a repeat within 2 minutes is stored again, or the window shows as %d ms", held())
	}
	if r.now = epoch + 10*60_000; repeats() || held() < 9*60_000 || held() >= 10*60_000 {
		t.Fatalf("after 10 minutes the first send is remembered, or the window shows as %d ms", held())
	}
}

func TestAGeneratedIDRepeatsASendFromBeforeFingerprints(t *testing.T) {
	r := newRig(t, 1<<20)
	message := &apipb.Message{Id: "0102420A0B0C0D00010A1B2C3D00000000", Body: []byte("x")}
	r.do(produce("t", message))
	r.do(upgrade())
	r.checkpoint()
	for _, when := range []string{"before", "after"} {
		if !r.do(r.fingerprinted("client", produce("t", message))).Stored[0].Duplicate {
			t.Fatalf("%s a restart it is stored again", when)
		}
		r.crash(rand.New(rand.NewPCG(1, 1)))
	}
}

func TestDedupTableShrinksToTheWindow(t *testing.T) {
	r := newRig(t, 1<<20)
	r.schedule("old", 10_000, 0)
	r.now += 2*60_000 + 1
	recent := r.schedule("recent", 10, 0)
	r.checkpoint()
	if r.state.Dedup.Len() != 10 || r.state.Dedup.Bytes() > 32<<10 {
		t.Fatalf("%d sends in %d bytes", r.state.Dedup.Len(), r.state.Dedup.Bytes())
	}
	r.crash(rand.New(rand.NewPCG(1, 1)))
	if !r.do(produce("t", &apipb.Message{Id: recent[0]})).Stored[0].Duplicate || r.state.Dedup.Len() != 10 {
		t.Fatalf("after a restart the table has %d sends, and missed a repeat", r.state.Dedup.Len())
	}
}

func TestCompactionOutlivesADamagedRecord(t *testing.T) {
	r := newRig(t, 1024)
	r.schedule("m", 1, 0)
	flipByte(t, r.folder.Path(snapshot.CommitLogDir, r.state.Log().Extents()[0].Name), 50)
	r.compactAll()
	r.checkpoint()
	r.leaveDedupWindow()
	r.checkpoint()
	r.crash(rand.New(rand.NewPCG(1, 1)))
}
