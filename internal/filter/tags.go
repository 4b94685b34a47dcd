// Package filter is how messages are selected: by the hash of a tag, by the token
// of a key, or by an SQL92 condition. Hashes and tokens are stored, and replicas
// evaluate conditions, so none of the three ever changes. It has no state.
package filter

import (
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Hash stands for a tag, a message group or a lite topic. It is 0 only for none.
func Hash(text string) uint64 {
	if text == "" {
		return 0
	}
	return max(xxhash.Sum64String(text), 1)
}

// TagHash stands for a message's tag, which a filter names without the spaces around it.
func TagHash(tag string) uint64 { return Hash(strings.TrimSpace(tag)) }

// Tags parses a tag filter such as "paid || refunded". It returns no hashes for
// a filter that matches every message: "*", or nothing.
func Tags(expression string) ([]uint64, error) {
	if strings.TrimSpace(expression) == "" {
		return nil, nil
	}
	var hashes []uint64
	for part := range strings.SplitSeq(expression, "||") {
		switch tag := strings.TrimSpace(part); {
		case tag == "*":
			return nil, nil
		case strings.Contains(tag, "|"):
			return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "tag filter %s has a single |; join tags with ||", fault.Quote(expression))
		case tag == "":
		case len(hashes) == limits.FilterTags:
			return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "tag filter %s has over %d tags; list fewer, or use *", fault.Quote(expression), limits.FilterTags)
		default:
			hashes = append(hashes, Hash(tag))
		}
	}
	if len(hashes) == 0 {
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "tag filter %s names no tag; use * for every message", fault.Quote(expression))
	}
	return hashes, nil
}
