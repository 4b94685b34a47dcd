package filter

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// These bound the text of a filter that is shown.
const (
	shownTagBytes = 256
	shownSQLBytes = 4096
)

// Describe returns a filter's tags or SQL for people to read, with its size limit if it has one.
func Describe(selection *statepb.Filter) (tags, sql string) {
	tags, sql = selection.GetTags(), shown(selection.GetSql(), shownSQLBytes)
	if tags == "" && len(selection.GetTagHashes()) > 0 {
		tags = "(tags from before the upgrade)"
	}
	if most := selection.GetMaxBytes(); most > 0 {
		if note := fmt.Sprintf(" (up to %d bytes)", most); sql != "" {
			sql += note
		} else {
			tags = cmp.Or(tags, "*") + note
		}
	}
	return tags, sql
}

func shown(text string, bytes int) string {
	if len(text) > bytes {
		text = text[:bytes] + "..."
	}
	return strings.ToValidUTF8(text, "")
}

// Of returns a poll's filter, or nil if it wants every message.
func Of(request *apipb.ReceiveRequest) (*statepb.Filter, error) {
	if request.SqlFilter != nil {
		if request.TagFilter != "" {
			return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "the receive has both a tag filter and an SQL filter; give one, and test TAGS in the SQL")
		}
		_, err := ParseSQL(*request.SqlFilter)
		return &statepb.Filter{Sql: *request.SqlFilter}, err
	}
	hashes, err := Tags(request.TagFilter)
	if len(hashes) == 0 {
		return nil, err
	}
	slices.Sort(hashes)
	return &statepb.Filter{TagHashes: slices.Compact(hashes), Tags: shown(strings.TrimSpace(request.TagFilter), shownTagBytes)}, nil
}

// Same reports whether two filters select alike, however their tags were written.
func Same(a, b *statepb.Filter) bool {
	return a.GetSql() == b.GetSql() && a.GetMaxBytes() == b.GetMaxBytes() && slices.Equal(a.GetTagHashes(), b.GetTagHashes())
}

// Key stands for a filter, and for any that is the Same.
func Key(selection *statepb.Filter) uint64 {
	key := Hash(selection.GetSql()) + uint64(selection.GetMaxBytes())
	for _, tag := range selection.GetTagHashes() {
		var pair [16]byte
		key = xxhash.Sum64(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(pair[:0], key), tag))
	}
	return key
}

// Fits reports whether the consumers with a filter can receive a record of this length.
func Fits(selection *statepb.Filter, length uint32) bool {
	return selection.GetMaxBytes() == 0 || length <= selection.MaxBytes
}

// TakesTag reports whether a filter's tags, if it has any, include one.
func TakesTag(selection *statepb.Filter, tag uint64) bool {
	// Feature level 2 did not sort its lists, which were no longer than this.
	const unsorted = 128
	tags := selection.GetTagHashes()
	if len(tags) <= unsorted {
		return len(tags) == 0 || slices.Contains(tags, tag)
	}
	_, found := slices.BinarySearch(tags, tag)
	return found
}
