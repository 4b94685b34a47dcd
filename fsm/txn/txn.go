// Package txn keeps the undecided transactions. A transaction stays until it is ended or its
// topic is deleted, however long that takes.
//
// The package reads no clock and has no lock: the state machine passes the time in and
// serialises every call. A failure of the KV store is left in the store's Err.
//
// A transaction is named by the position of its half message. All are in memory,
// and written through to the KV store:
//
//	X position    statepb.Transaction
package txn

import (
	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// MaxChecks is how often producers are asked about a transaction before it is
// parked. Replicas must agree on it.
const MaxChecks = 15

// Undecided describes a transaction, with what its id is made from.
type Undecided struct {
	*apipb.Transaction
	TopicID, Position uint64
}

// Table holds the undecided transactions. An entry is copied on write, so it can be handed
// out.
type Table struct {
	kv   *kv.Store
	open btree.Map[uint64, *statepb.Transaction]
	// parked counts those of open that are checked no more.
	parked int
}

func key(position uint64) kv.Key { return kv.TableTransactions.Key().Uint(position) }

// Load reads the table from the KV store.
func Load(store *kv.Store) *Table {
	t := &Table{kv: store}
	kv.ScanValues(store, kv.TableTransactions.Key(), t.set)
	return t
}

// Parked reports whether producers are no longer asked about a transaction.
func Parked(transaction *statepb.Transaction) bool { return transaction.Checks >= MaxChecks }

func (t *Table) set(transaction *statepb.Transaction) {
	t.open.Set(transaction.Position, transaction)
	if Parked(transaction) {
		t.parked++
	}
}

// Counts returns how many transactions are undecided, and how many of them parked.
func (t *Table) Counts() (undecided, parked int) { return t.open.Len(), t.parked }

// Get returns an undecided transaction, or nil.
func (t *Table) Get(position uint64) *statepb.Transaction {
	transaction, _ := t.open.Get(position)
	return transaction
}

// Each visits the transactions from a position on, oldest first.
func (t *Table) Each(from uint64, visit func(*statepb.Transaction) bool) {
	t.open.Ascend(from, func(_ uint64, transaction *statepb.Transaction) bool { return visit(transaction) })
}

// Add opens a transaction.
func (t *Table) Add(transaction *statepb.Transaction) {
	t.set(transaction)
	t.kv.Write(key(transaction.Position), transaction)
}

// Checked counts a check, unless the transaction is decided or parked.
func (t *Table) Checked(position uint64, clock int64) {
	if transaction := t.Get(position); transaction != nil && !Parked(transaction) {
		transaction = transaction.CloneVT()
		transaction.Checks, transaction.Clock = transaction.Checks+1, clock
		t.Add(transaction)
	}
}

// Remove drops a transaction that Get returned.
func (t *Table) Remove(transaction *statepb.Transaction) {
	t.open.Delete(transaction.Position)
	t.kv.Delete(key(transaction.Position))
	if Parked(transaction) {
		t.parked--
	}
}

// DeleteTopic drops a topic's transactions, and returns their records' size.
func (t *Table) DeleteTopic(topic uint64) (bytes uint64) {
	for _, transaction := range t.open.Values() {
		if transaction.TopicId == topic {
			t.Remove(transaction)
			bytes += uint64(transaction.Length)
		}
	}
	return bytes
}

// Position undoes a key of the table.
func Position(key kv.Key) uint64 {
	position, _ := key[1:].CutUint()
	return position
}

// Needed lists in order, from a view of the KV store, the undecided half
// messages from one position up to another.
func Needed(view *kv.View, from, to uint64) (positions []uint64, err error) {
	err = view.Scan(key(from), key(to), func(key kv.Key, _ []byte) bool {
		positions = append(positions, Position(key))
		return true
	})
	return positions, err
}
