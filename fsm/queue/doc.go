// Package queue keeps each topic's index, and each group's leases and acks in that topic. It
// is part of the replicated state: the same calls in the same order give the same answers,
// whatever is cached. It has no lock, and the state machine serialises every call. A failure
// to read an index or a message is returned. A failure of the KV store is left in the store's
// Err.
//
// An index is a series of files named "<topic id>-<first offset>.idx":
//
//	0        4         8              16
//	+--------+---------+--------------+-------------
//	| "FIDX" | version | first offset | entries ...
//	+--------+---------+--------------+-------------
//
//	0          8         16      24    32    40      48       52         53      54       58
//	+----------+---------+-------+-----+-----+-------+--------+----------+-------+--------+
//	| position | visible | clock | due | tag | order | length | priority | flags | crc32c |
//	+----------+---------+-------+-----+-----+-------+--------+----------+-------+--------+
//
// Flag 1 marks a lite message, and flag 2 says that due holds a group's id. The six high bits
// of flags, followed by the four of priority, hold Entry.Queue.
// Nothing reads the header, so a new layout needs a new version of the manifest.
// Integers are little-endian. The checksum starts from the low half of the
// entry's offset. Files are written only by checkpoints; newer entries are in
// memory, and in the Raft log.
//
// The rest is in the KV store:
//
//	i topic                              statepb.Index
//	j topic offset                       unfiled entries from there on, within one block of 128
//	u topic priority offset              a message above the lowest priority
//	z topic offset                       the entry of a message that retention has gone past
//	Q topic queue first                  256 topic offsets of a queue's list, as varint differences
//	c group topic                        statepb.Cursor
//	s group topic                        where a group that skips old messages starts
//	b group topic                        a broadcast group reads the topic
//	q group topic l offset               statepb.LeaseState
//	q group topic r|x|g|p until offset   leases by their end; x for last attempts, g for followers, p for parked ones
//	q group topic h offset               the push consumer that holds a lease
//	q group topic n offset               the queue offset and the holder of a pulled lease
//	q group topic b order                the offset under way in a message group
//	q group topic w order offset         a message waiting behind it
//	q group topic d offset               finished but not acked, or reopened: the outcome, and attempts
//	q group topic a offset               statepb.HistoryRow, unless it was acked at its first attempt
//	q group topic f ^offset              the statepb.Filter that looked at messages from there on
package queue
