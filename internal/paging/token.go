package paging

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// mark starts a token of several shards. No shard's own token, and no name, starts so.
const mark = "."

// cursor is a place in one shard's list, by that shard's own token.
type cursor struct {
	shard uint32
	page  string
}

// token is a place in a list of several shards. A shard that it does not name has no more rows, or
// came after the first page.
type token struct {
	cursors []cursor
	// back says that it goes against the list's order.
	back bool
}

// String gives mark and then, in base64, "true" or "false" for back, and " SHARD:PAGE" for each cursor.
// No shard's token has a space.
func (t token) String() string {
	text := strconv.AppendBool(nil, t.back)
	for _, at := range t.cursors {
		text = fmt.Appendf(text, " %d:%s", at.shard, at.page)
	}
	return mark + base64.RawURLEncoding.EncodeToString(text)
}

func (t token) unlessEnded() string {
	if len(t.cursors) == 0 {
		return ""
	}
	return t.String()
}

// SpansShards reports whether a page is one that only this package can have given.
func SpansShards(page string) bool { return strings.HasPrefix(page, mark) }

func startAt(page string, shards []uint32) (t token) {
	for _, shard := range shards {
		t.cursors = append(t.cursors, cursor{shard, page})
	}
	return t
}

// parseToken refuses a token that is malformed, or names a shard twice or one that the list is not on.
func parseToken(page string, shards []uint32, giver string) (t token, _ error) {
	if page == "" {
		return startAt("", shards), nil
	}
	text, _ := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(page, mark))
	fields, left := strings.SplitN(string(text), " ", len(shards)+1), slices.Clone(shards)
	t.back = fields[0] == "true"
	for _, field := range fields[1:] {
		id, own, _ := strings.Cut(field, ":")
		shard, _ := strconv.ParseUint(id, 10, 32)
		if at := slices.Index(left, uint32(shard)); at >= 0 && !strings.Contains(own, " ") {
			t.cursors, left = append(t.cursors, cursor{uint32(shard), own}), slices.Delete(left, at, at+1)
		}
	}
	if t.String() != page {
		return token{}, fault.BadPage(page, giver)
	}
	return t, nil
}

// continued narrows a list of the whole cluster to shard 0, if its first page was read when that was the only one.
func continued(page string, shards []uint32) []uint32 {
	if page != "" && !SpansShards(page) && shards[0] == 0 {
		return shards[:1]
	}
	return shards
}

// Narrow returns the one shard that a request names, or all if it names none. of is what they hold, such as `topic "orders"`.
func Narrow(shards []uint32, only *uint32, of string) ([]uint32, error) {
	switch {
	case only == nil:
		return shards, nil
	case slices.Contains(shards, *only):
		return []uint32{*only}, nil
	}
	return nil, fault.New(apipb.Code_BAD_REQUEST, "no part of %s is on shard %d; give one of %s", of, *only, shardid.List(shards))
}

// NeedsShard refuses an offset that comes without its shard.
func NeedsShard(shards []uint32, of string) error {
	return fault.New(apipb.Code_BAD_REQUEST, "%s is on shards %s, and each counts its own offsets; give the shard too", of, shardid.List(shards))
}

// TopicNamed words a topic for Narrow and NeedsShard.
func TopicNamed(name string) string { return "the topic " + fault.Quote(name) }
