package filter

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// shownBytes bounds the text of a tag filter that is kept to be shown.
const shownBytes = 256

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
	shown := strings.TrimSpace(request.TagFilter)
	if len(shown) > shownBytes {
		shown = shown[:shownBytes] + "..."
	}
	return &statepb.Filter{TagHashes: slices.Compact(hashes), Tags: strings.ToValidUTF8(shown, "")}, nil
}

// Same reports whether two filters select alike, however their tags were written.
func Same(a, b *statepb.Filter) bool {
	return a.GetSql() == b.GetSql() && slices.Equal(a.GetTagHashes(), b.GetTagHashes())
}

// Key stands for a filter, and for any that is the Same.
func Key(selection *statepb.Filter) uint64 {
	key := Hash(selection.GetSql())
	for _, tag := range selection.GetTagHashes() {
		var pair [16]byte
		key = xxhash.Sum64(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(pair[:0], key), tag))
	}
	return key
}
