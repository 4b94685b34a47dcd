package kv

import "encoding/binary"

// Table is a key's first byte. The package that owns a table documents its keys.
type Table byte

// The tables. Their values are stored, so they never change.
const (
	TableRoot             Table = 'r' // fsm
	TableTopics           Table = 't' // fsm
	TableGroups           Table = 'g' // fsm
	TableUsers            Table = 'U' // fsm
	TableBroadcastClients Table = 'B' // fsm
	TableDeletedNames     Table = 'D' // fsm
	TableScheduleClaims   Table = 'W' // fsm
	TableBroadcastTies    Table = 'b' // fsm/queue
	TableIndexes          Table = 'i' // fsm/queue
	TableCursors          Table = 'c' // fsm/queue
	TableCursorItems      Table = 'q' // fsm/queue
	TableStarts           Table = 's' // fsm/queue
	TablePriorities       Table = 'u' // fsm/queue
	TableKept             Table = 'z' // fsm/queue
	TableUnfiled          Table = 'j' // fsm/queue
	TableQueueLists       Table = 'Q' // fsm/queue
	TableTransactions     Table = 'X' // fsm/txn
	TableRoster           Table = 'J' // fsm/roster
	TableImports          Table = 'E' // fsm/imports
	TableSchedules        Table = 'h' // fsm/schedule
	TableScheduleMessages Table = 'H' // fsm/schedule
	TableSchedulesByTopic Table = 'd' // fsm/schedule
	TableScheduleTicks    Table = 'w' // fsm/schedule
	TableScheduleLanes    Table = 'v' // fsm/schedule
	TableRecent           Table = 'R' // fsm/kv
	TableRecentByAge      Table = 'Y' // fsm/kv
	TableTimerLanes       Table = 'n' // timer
	TableTimers           Table = 'm' // timer
	TableTimersByKey      Table = 'k' // timer
	TableTimersByPosition Table = 'p' // timer
	TableStaleTimerKeys   Table = 'f' // timer
	TableTimerChunks      Table = 'o' // timer
	TableCancels          Table = 'x' // timer
	TableCancelEras       Table = 'e' // timer
	TableLiteCounts       Table = 'N' // lite
	TableLiteClients      Table = 'C' // lite
	TableLiteByClient     Table = 'S' // lite
	TableLiteOwners       Table = 'O' // lite
	TableLiteTopics       Table = 'L' // lite
	TableLiteMessages     Table = 'M' // lite
	TableLiteByAge        Table = 'I' // lite
	TableLiteParents      Table = 'F' // lite
	TableLiteProgress     Table = 'P' // lite
	TableTombstones       Table = 'T' // lite
	TableTombstoneAge     Table = 'A' // lite
)

// Key is built from parts, and keys sort as their parts do. Each method returns
// a new key, so a prefix can be shared.
type Key []byte

// Key returns the prefix of every key in the table.
func (t Table) Key() Key { return Key{byte(t)} }

func (k Key) grown(by int) Key { return append(make(Key, 0, len(k)+by), k...) }

// Byte adds one byte.
func (k Key) Byte(part byte) Key { return append(k.grown(1), part) }

// Uint adds eight bytes for each part, big-endian.
func (k Key) Uint(parts ...uint64) Key {
	key := k.grown(8 * len(parts))
	for _, part := range parts {
		key = binary.BigEndian.AppendUint64(key, part)
	}
	return key
}

// Text adds a text and a zero byte. The text must hold no zero byte.
func (k Key) Text(part string) Key { return append(append(k.grown(len(part)+1), part...), 0) }

// End returns the first key past all those that start with k.
func (k Key) End() Key {
	end := k.grown(0)
	for end[len(end)-1] == 0xff { // A table's byte stops this.
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return end
}

// CutUint undoes Uint at the front of what is left of a key.
func (k Key) CutUint() (part uint64, rest Key) { return binary.BigEndian.Uint64(k), k[8:] }

// CutText undoes Text at the front of what is left of a key.
func (k Key) CutText() (part string, rest Key) {
	end := 0
	for k[end] != 0 {
		end++
	}
	return string(k[:end]), k[end+1:]
}
