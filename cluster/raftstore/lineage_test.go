package raftstore

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestLineagesContradictOnlyIfNoHistoryHasBoth(t *testing.T) {
	own := Lineage{{First: 2, Last: 9, Term: 2, BeganMs: 100}, {First: 10, Last: 20, Term: 4, BeganMs: 200}}
	for name, c := range map[string]struct {
		other Span
		want  bool
	}{
		"a prefix":                         {Span{First: 10, Last: 12, Term: 4, BeganMs: 200}, false},
		"more of the last term":            {Span{First: 30, Last: 40, Term: 4}, false},
		"the next term":                    {Span{First: 21, Last: 21, Term: 5, BeganMs: 300}, false},
		"the next term, over the last one": {Span{First: 20, Last: 21, Term: 5, BeganMs: 300}, true},
		"more of an earlier term":          {Span{First: 2, Last: 10, Term: 2, BeganMs: 100}, true},
		"a term in between":                {Span{First: 10, Last: 10, Term: 3}, true},
		"another leader of a term":         {Span{First: 10, Last: 20, Term: 4, BeganMs: 201}, true},
		"a term that began later":          {Span{First: 30, Last: 40, Term: 4, BeganMs: 200}, true},
	} {
		if other := (Lineage{c.other}); own.Contradicts(other) != c.want || other.Contradicts(own) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestLineageOutlivesCutsCompactionAndRestarts(t *testing.T) {
	eachLog(t, lineageOutlivesCutsCompactionAndRestarts)
}

func lineageOutlivesCutsCompactionAndRestarts(t *testing.T, bolt bool) {
	f := newFixture(t, bolt)
	must(t, f.Votes.SetUint64([]byte(termKey), 1000))
	random := rand.New(rand.NewPCG(1, 2))
	var history []*raft.Log
	var term, committed uint64
	write := func(elected bool) *raft.Log {
		entry := &raft.Log{Index: uint64(len(history) + 1), Type: raft.LogCommand, AppendedAt: time.Unix(1e9, random.Int64N(1e15))}
		if elected {
			term, entry.Type = term+1, raft.LogNoop
		}
		entry.Term, history = term, append(history, entry)
		return entry
	}
	model := func() (lineage Lineage) {
		for _, entry := range history {
			if entry.Type == raft.LogNoop {
				lineage = append(lineage, Span{First: entry.Index, Term: entry.Term, BeganMs: entry.AppendedAt.UnixMilli()})
			}
			lineage[len(lineage)-1].Last = entry.Index
		}
		return lineage
	}
	must(t, f.Log.StoreLog(write(true)))
	for range 200 {
		last := uint64(len(history))
		switch step := random.IntN(10); {
		case step < 4:
			must(t, f.Log.StoreLog(write(step == 0)))
		case step == 4 && last > committed:
			history = history[:committed+random.Uint64N(last-committed)]
			must(t, f.Log.DeleteRange(uint64(len(history)+1), last))
			must(t, f.Log.StoreLog(write(true)))
		case step == 5:
			committed += random.Uint64N(last - committed + 1)
			must(t, f.Progress.Commit(committed))
		case step == 6 && committed > 0:
			f.snapshot(committed, history[committed-1].Term)
			must(t, f.Log.Compact(committed))
		case step == 7:
			write(random.IntN(2) == 0)
			committed = write(false).Index
			must(t, f.Log.SaveLineage(model()))
			f.snapshot(committed, term)
			// A crash may come here, and the start then does the rest.
			if random.IntN(2) == 0 {
				must(t, f.reopen())
				break
			}
			must(t, f.Log.Reset(committed))
			must(t, f.Progress.Commit(committed))
		case step == 8:
			must(t, f.reopen())
		}
		if got, want := f.Log.Lineage(), model(); !slices.Equal(got, want) || f.Progress.Committed() != committed {
			t.Fatalf("the lineage is %v, committed up to %d; want %v and %d", got, f.Progress.Committed(), want, committed)
		}
		if stored := ReadCommitted(f.config.Layout); stored.Contradicts(model()) || stored.End().Last != committed {
			t.Fatalf("the files say %v of %v, committed up to %d", stored, model(), committed)
		}
	}
}
