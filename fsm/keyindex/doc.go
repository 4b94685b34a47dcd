// Package keyindex finds the commit log's records by message id and by key. The index is local,
// is built from the log beside apply, and is in no checkpoint. It only saves reading: a search
// scans whatever part of the log it lacks, so a missing or damaged file changes no answer.
//
// An Index is safe for concurrent use. A Search is for one goroutine.
//
// The index is a series of runs, each for one range of positions, in a file named
// "<from>-<to>.run". New runs are small, and eight of a size are merged into one. A run is
// rewritten once compaction has dropped a quarter of its records.
//
//	0        4         8      16    24      32     36             40
//	+--------+---------+------+-----+-------+------+--------------+-------------+--------+
//	| "FKEY" | version | from | to  | count | salt | sample count | samples ... | crc32c |
//	+--------+---------+------+-----+-------+------+--------------+-------------+--------+
//
// That header takes 1,024 bytes. A sample is a position and the checksum of the record there.
// Samples show whether a run is of this log, and how much of it is still needed. Blocks follow,
// each of 255 entries, or fewer in the last, and a CRC-32C that starts from the salt plus the
// block's number:
//
//	0       2      8          16
//	+-------+------+----------+
//	| scope | hash | position |
//	+-------+------+----------+
//
// Integers are little-endian. Entries are in order of hash, and then newest first. The scope is 0
// for a dead letter or a redriven copy, and else stands for the record's topic.
//
// No file is synced. One that a power cut has spoiled fails a checksum, and is built again, as
// is one of another version.
package keyindex
