// Package letters says which dead letters a filter matches. It has no state, and a Matcher is for
// one goroutine.
package letters

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/inflate"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

const (
	// TextBytes bounds the text that is sought in bodies.
	TextBytes = 1 << 10
	// inflatedBytes is how much of a compressed body is searched.
	inflatedBytes = 16 << 20
)

// Check refuses a filter that is malformed. A blank text usually comes from an unset variable, and
// must not widen a purge.
func Check(filter *apipb.DeadLetterFilter) (err error) {
	if filter == nil {
		return nil
	}
	if len(filter.MessageIds) > 0 {
		err = limits.CheckBatch("message ids", len(filter.MessageIds))
	}
	if len(filter.Offsets) > 0 {
		err = cmp.Or(err, limits.CheckBatch("offsets", len(filter.Offsets)))
	}
	for _, id := range filter.MessageIds {
		if err == nil {
			err = limits.CheckMessageID(id)
		}
	}
	if from, to := filter.FromMs, filter.ToMs; from != nil && to != nil && *from > *to {
		err = cmp.Or(err, fault.New(apipb.Code_BAD_REQUEST, "from, %s, is after to, %s; swap them", units.FormatTime(*from), units.FormatTime(*to)))
	}
	return cmp.Or(err, checkText("key", filter.Key, limits.PropertyBytes), checkText("tag", filter.Tag, limits.PropertyBytes),
		checkText("topic", filter.OriginTopic, limits.PropertyBytes), checkText("text", filter.Text, TextBytes))
}

// CheckSweep is Check for a redrive or a purge. A search ignores the space around a text, so that
// "order 5 " finds order 55 too, which someone who meant the space would lose.
func CheckSweep(filter *apipb.DeadLetterFilter) error {
	err := Check(filter)
	if text := filter.GetText(); err == nil && text != strings.TrimSpace(text) {
		return fault.New(apipb.Code_BAD_REQUEST, "the text %s has space around it, which a search ignores, so more letters may match than you mean; "+
			"leave the space out, or add what stands beside it in the body", fault.Quote(text))
	}
	return err
}

func checkText(name string, text *string, longest int) error {
	switch {
	case text == nil:
	case strings.TrimSpace(*text) == "":
		return fault.New(apipb.Code_BAD_REQUEST, "the %s to search for is blank; give one, or leave it out", name)
	case len(*text) > longest:
		return fault.New(apipb.Code_BAD_REQUEST, "the %s to search for has %d bytes, and the limit is %d; shorten it", name, len(*text), longest)
	}
	return nil
}

// IsEmpty reports whether a filter sets nothing.
func IsEmpty(filter *apipb.DeadLetterFilter) bool { return filter.SizeVT() == 0 }

// HasOnlyIDs reports whether a filter sets nothing but message ids.
func HasOnlyIDs(filter *apipb.DeadLetterFilter) bool {
	return filter.SizeVT() == (&apipb.DeadLetterFilter{MessageIds: filter.GetMessageIds()}).SizeVT()
}

// Matcher is a filter, prepared for many letters.
type Matcher struct {
	ids             map[string]bool
	offsets         []uint64
	key, tag, topic string
	text            []byte
	from, to        int64
}

// NewMatcher prepares a filter that has passed Check. It leaves the ends and the shard to the caller.
func NewMatcher(filter *apipb.DeadLetterFilter) *Matcher {
	filter = cmp.Or(filter, &apipb.DeadLetterFilter{})
	m := &Matcher{
		ids: make(map[string]bool), offsets: slices.Sorted(slices.Values(filter.Offsets)),
		key: strings.TrimSpace(filter.GetKey()), tag: strings.TrimSpace(filter.GetTag()), topic: strings.TrimSpace(filter.GetOriginTopic()),
		text: []byte(strings.TrimSpace(filter.GetText())),
		from: *cmp.Or(filter.FromMs, new(int64(math.MinInt64))), to: *cmp.Or(filter.ToMs, new(int64(math.MaxInt64))),
	}
	for _, id := range filter.MessageIds {
		m.ids[id] = true
	}
	return m
}

// Seek returns the first offset, from a given one, that may match. If it is exact, the filter names it.
func (m *Matcher) Seek(from uint64) (offset uint64, exact bool) {
	if len(m.offsets) == 0 {
		return from, false
	}
	if i, _ := slices.BinarySearch(m.offsets, from); i < len(m.offsets) {
		return m.offsets[i], true
	}
	return math.MaxUint64, false
}

// Admits checks what the queue's index knows of a letter.
func (m *Matcher) Admits(offset uint64, visibleMs int64) bool {
	first, _ := m.Seek(offset)
	return first == offset && m.from <= visibleMs && visibleMs <= m.to
}

// Reads reports whether a letter that is admitted must also be read, and pass Matches.
func (m *Matcher) Reads() bool {
	return len(m.ids) > 0 || m.key != "" || m.tag != "" || m.topic != "" || len(m.text) > 0
}

// Matches checks a letter's content. It also returns how many bytes it decompressed.
func (m *Matcher) Matches(letter *apipb.Delivery) (_ bool, inflated int) {
	message := letter.Message
	switch {
	case len(m.ids) > 0 && !m.ids[message.Id],
		m.key != "" && !slices.ContainsFunc(message.Keys, func(key string) bool { return strings.TrimSpace(key) == m.key }),
		m.tag != "" && strings.TrimSpace(message.Tag) != m.tag,
		m.topic != "" && letter.Origin.GetTopic() != m.topic:
		return false, 0
	case len(m.text) == 0 || !message.Gzip:
		return bytes.Contains(message.Body, m.text), 0
	}
	// A body that does not decompress is shown as it is stored, and so is searched that way.
	plain := finder{text: m.text}
	if err := inflate.Copy(&plain, message.Body, inflatedBytes); err != nil {
		return plain.found || bytes.Contains(message.Body, m.text), plain.written
	}
	return plain.found, plain.written
}

// finder looks for a text in a stream, and keeps only the tail in which a match may have begun.
type finder struct {
	text, window []byte
	found        bool
	written      int
}

func (f *finder) Write(data []byte) (int, error) {
	f.window = append(f.window, data...)
	f.found, f.written = f.found || bytes.Contains(f.window, f.text), f.written+len(data)
	f.window = slices.Delete(f.window, 0, max(len(f.window)-len(f.text)+1, 0))
	return len(data), nil
}
