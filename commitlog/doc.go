// Package commitlog keeps checksummed records in append-only, memory-mapped
// segment files. A record survives power loss once Sync returns, and a damaged
// record is never returned.
//
// One goroutine appends. Any number may read or sync beside it.
//
// A record's position is the sum of the sizes of the records before it. Segment
// headers and unused space do not count, so logs with the same records agree on
// every position, whatever their segment size.
//
// A segment is named after its first record's position, in 20 digits, with the
// ending ".seg". It is preallocated, and starts with a header:
//
//	0        4         8               16
//	+--------+---------+---------------+-------------
//	| "FLOG" | version | base position | records ...
//	+--------+---------+---------------+-------------
//
// A record never spans segments:
//
//	0        4        8         9
//	+--------+--------+---------+---------+
//	| crc32c | length | version | payload |
//	+--------+--------+---------+---------+
//
// Integers are little-endian. Length counts the payload. The checksum covers
// what follows it, and starts from the two halves of the record's position
// xored, so a whole record in the wrong place fails it too.
//
// Pack rewrites full segments as the records that are still needed, in a file
// named after its first position and its checksum, with the ending ".pack":
//
//	0        4         8      16    24
//	+--------+---------+------+-----+-------------+-----------+------------+
//	| "FPAK" | version | base | end | records ... | slots ... | slot count |
//	+--------+---------+------+-----+-------------+-----------+------------+
//
// A slot is a record's position in eight bytes and its offset in the file in
// four. Slots are in order, and their count takes four bytes.
//
// Mapped pages reach the disk in any order, so nothing past a sync can be
// trusted after a crash. The log therefore never scans for its end: the caller
// stores the Extents that it synced, and Open cuts everything else.
//
// A Journal has the same segments and records, but flushes each append before the
// next begins, so it can scan for its end. Its positions start at a random one.
// Each payload begins with the position at which its append began:
//
//	0       8
//	+-------+----------------------+
//	| start | the caller's payload |
//	+-------+----------------------+
//
// So a bad record is a torn write if no later append follows it, and corruption if one does.
// Each segment of a journal opens with a record that holds the file's size.
package commitlog
