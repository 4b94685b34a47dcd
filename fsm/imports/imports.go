// Package imports remembers what an import has brought to each topic, so that a resumed,
// repeated or concurrent import stores nothing twice. It is part of the replicated state, keeps
// nothing in memory and has no lock. A failure of the KV store is left in the store's Err.
//
// A stream is one queue of the source. Every key starts with E and the topic's id:
//
//	l                          statepb.ImportLedger
//	s stream                   statepb.ImportStream
//	m stream end               statepb.ImportRun: where the stream's messages before end are
//	k name variant number      statepb.ImportScheduled; the number tells equal messages apart
//	r name                     the source has recalled the timers of this name
//	t position                 statepb.ImportTimer
//
// The rows last as long as their topic, since the import may be repeated at any time.
package imports

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Topic is the rows of one topic.
type Topic struct {
	kv     *kv.Store
	prefix kv.Key
}

// Of returns a topic's rows.
func Of(store *kv.Store, topic uint64) Topic { return Topic{store, prefixOf(topic)} }

func prefixOf(topic uint64) kv.Key { return kv.TableImports.Key().Uint(topic) }

// Topics returns the ids of the topics that have rows. It reads one row of each.
func Topics(store *kv.Store) map[uint64]bool {
	topics, table := make(map[uint64]bool), kv.TableImports.Key()
	for from := table; from != nil; {
		var next kv.Key
		store.Scan(from, table.End(), func(key kv.Key, _ []byte) bool {
			topic, _ := key[len(table):].CutUint()
			topics[topic], next = true, prefixOf(topic).End()
			return false
		})
		from = next
	}
	return topics
}

// Delete drops all the rows.
func (t Topic) Delete() { t.kv.ClearPrefix(t.prefix) }

func newLedger() *statepb.ImportLedger {
	return &statepb.ImportLedger{Scheduled: &apipb.ImportCounts{}, Refused: &apipb.ImportCounts{}}
}

// Ledger returns the topic's totals, which are zero before its first import.
func (t Topic) Ledger() *statepb.ImportLedger {
	ledger := newLedger()
	t.kv.Read(t.prefix.Byte('l'), ledger)
	return ledger
}

// SetLedger stores the totals.
func (t Topic) SetLedger(ledger *statepb.ImportLedger) { t.kv.Write(t.prefix.Byte('l'), ledger) }

// Timer returns what became of the imported timer at a position, or nil if it has no row.
func (t Topic) Timer(position uint64) *statepb.ImportTimer {
	if timer := (&statepb.ImportTimer{}); t.kv.Read(t.timerKey(position), timer) {
		return timer
	}
	return nil
}

// SetTimer stores a timer's row.
func (t Topic) SetTimer(position uint64, timer *statepb.ImportTimer) {
	t.kv.Write(t.timerKey(position), timer)
}

// DeleteTimer drops a timer's row.
func (t Topic) DeleteTimer(position uint64) { t.kv.Delete(t.timerKey(position)) }

func (t Topic) timerKey(position uint64) kv.Key { return t.prefix.Byte('t').Uint(position) }
