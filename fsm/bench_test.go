package fsm

import (
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// benchBatch is how many commands, or messages, one entry of a benchmark holds.
const benchBatch = 64

// bench times Apply alone: building entries and taking checkpoints are left out.
type bench struct {
	*rig
	b     *testing.B
	index uint64
	sent  int
}

func newBench(b *testing.B) *bench {
	r := newRig(b, 64<<20)
	r.do(upgrade())
	b.ReportAllocs()
	b.ResetTimer()
	b.StopTimer()
	return &bench{rig: r, b: b, index: r.Applied()}
}

// apply applies one entry, and returns the result of its first command.
func (r *bench) apply(timed bool, commands ...*statepb.Command) *statepb.Result {
	batch, requests := r.pack(commands...)
	r.index, r.now = r.index+1, r.now+1
	entries := []proposal.Entry{{Index: r.index, Term: r.term, Data: batch.Data()}}
	if timed {
		r.b.StartTimer()
	}
	err := r.Apply(entries)
	r.b.StopTimer()
	if r.must(err); r.DirtyBytes() > 64<<20 {
		r.checkpoint()
	}
	result, err := r.wait(requests[0])
	r.must(err)
	return result
}

func (r *bench) sends(due *int64) (commands []*statepb.Command) {
	for range benchBatch {
		r.sent++
		commands = append(commands, r.fingerprinted("client", produce("t", &apipb.Message{Id: strconv.Itoa(r.sent), DueMs: due})))
	}
	return commands
}

func (r *bench) timerBatch() (messages []*apipb.Message) {
	for range benchBatch {
		r.sent++
		messages = append(messages, &apipb.Message{Id: strconv.Itoa(r.sent), Keys: []string{strconv.Itoa(r.sent)}, DueMs: new(r.now + year)})
	}
	return messages
}

// BenchmarkApply reports the cost of benchBatch messages or commands.
func BenchmarkApply(b *testing.B) {
	b.Run("barrier", func(b *testing.B) {
		r, barriers := newBench(b), make([]*statepb.Command, benchBatch)
		for i := range barriers {
			barriers[i] = barrier()
		}
		for range b.N {
			r.apply(true, barriers...)
		}
	})
	b.Run("send", func(b *testing.B) {
		r := newBench(b)
		for range b.N {
			r.apply(true, r.sends(nil)...)
		}
	})
	b.Run("lease-ack", func(b *testing.B) {
		r := newBench(b)
		for range b.N {
			r.apply(false, r.sends(nil)...)
			leased := r.apply(true, &statepb.Command{RequestId: []byte(strconv.Itoa(r.sent)), Kind: &statepb.Command_Lease{
				Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: benchBatch, InvisibleMs: 30_000},
			}})
			var acks []*statepb.Command
			for _, message := range leased.Leased {
				acks = append(acks, &statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{claimOf(leased, message)}}}})
			}
			r.apply(true, acks...)
		}
	})
	b.Run("cancel", func(b *testing.B) {
		r := newBench(b)
		for range b.N {
			sent, cancel := r.apply(false, produce("t", r.timerBatch()...)), &statepb.Cancel{Topic: "t"}
			for _, stored := range sent.Stored {
				cancel.Names = append(cancel.Names, &statepb.TimerName{TopicId: sent.TopicId, Position: stored.Position})
			}
			if cancelled := r.apply(true, &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: cancel}}).Count; cancelled != benchBatch {
				b.Fatalf("%d timers were cancelled, want %d", cancelled, benchBatch)
			}
		}
	})
	b.Run("schedule-fire", func(b *testing.B) {
		r := newBench(b)
		for range b.N {
			topic := r.apply(true, r.sends(new(r.now+1))...).TopicId
			fire := &statepb.Fire{UntilMs: r.now, Shares: []*statepb.Fire_Share{{TopicId: topic, Count: benchBatch}}}
			if fired := r.apply(true, &statepb.Command{Kind: &statepb.Command_Fire{Fire: fire}}).Count; fired != benchBatch {
				b.Fatalf("%d timers fired, want %d", fired, benchBatch)
			}
		}
	})
}
