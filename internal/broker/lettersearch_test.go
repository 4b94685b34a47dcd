package broker_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// bury sends messages, and dead-letters them in group g in their order.
func bury(t *testing.T, c *nodetest.Cluster, topic string, messages ...*apipb.Message) {
	n := c.Leader()
	for _, message := range messages {
		n.Send(topic, message)
		must(n.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: topic, Group: "g", Handle: n.Take(topic, "g", 1, time.Hour)[0].Handle}))(t)
	}
}

func gzipped(plain []byte) []byte {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = writer.Write(plain)
	_ = writer.Close()
	return packed.Bytes()
}

// searchAll returns the offsets that a search finds, its count, and how many pages it took.
func searchAll(t *testing.T, c *nodetest.Cluster, request *apipb.DeadLetterSearch) (offsets []uint64, count uint64, pages int) {
	for request.Group = "g"; pages == 0 || request.Page != ""; pages++ {
		found := must(c.Leader().Admin().SearchDeadLetters(c.Context(), request))(t)
		for _, letter := range found.Letters {
			offsets = append(offsets, letter.Offset)
		}
		count, request.Page = count+found.Count, found.NextPage
	}
	return offsets, count, pages
}

func TestASearchACountAndASweepOfDeadLettersAgree(t *testing.T) {
	c := nodetest.Start(t, 1)
	bury(t, c, "north", &apipb.Message{Id: "twin", Keys: []string{"order-4", "eu"}, Tag: "card", Body: []byte("refund 10 EUR")},
		&apipb.Message{Id: "packed", Keys: []string{"order-42"}, Gzip: true, Body: gzipped([]byte(strings.Repeat("refund 20 EUR ", 99)))})
	c.Advance(time.Hour)
	bury(t, c, "south", &apipb.Message{Id: "twin", Keys: []string{"order-42"}, Tag: "card", Body: []byte("refund 30 USD")},
		&apipb.Message{Id: "binary", Body: []byte("\xff\x00EUR")})
	later := c.Leader().DeadLetters("g")[2].VisibleMs

	for _, test := range []struct {
		filter *apipb.DeadLetterFilter
		want   []uint64
	}{
		{nil, []uint64{0, 1, 2, 3}},
		{&apipb.DeadLetterFilter{MessageIds: []string{" twin "}}, []uint64{0, 2}},
		{&apipb.DeadLetterFilter{MessageIds: []string{"twin"}, Offsets: []uint64{3, 2, 99}}, []uint64{2}},
		{&apipb.DeadLetterFilter{Key: new("order-4 ")}, []uint64{0}},
		{&apipb.DeadLetterFilter{Tag: new("card"), OriginTopic: new(" south")}, []uint64{2}},
		{&apipb.DeadLetterFilter{Text: new("EUR")}, []uint64{0, 1, 3}},
		{&apipb.DeadLetterFilter{Text: new("refund 20 EUR refund 20")}, []uint64{1}},
		{&apipb.DeadLetterFilter{FromMs: &later}, []uint64{2, 3}},
		{&apipb.DeadLetterFilter{ToMs: new(later - 1)}, []uint64{0, 1}},
		{&apipb.DeadLetterFilter{EndOffset: new(uint64(1))}, []uint64{0}},
		{&apipb.DeadLetterFilter{EndOffset: new(uint64(0))}, nil},
		{&apipb.DeadLetterFilter{Tag: new("car")}, nil},
	} {
		offsets, _, pages := searchAll(t, c, &apipb.DeadLetterSearch{Filter: test.filter, Limit: 1})
		_, count, _ := searchAll(t, c, &apipb.DeadLetterSearch{Filter: test.filter, CountOnly: true})
		if !slices.Equal(offsets, test.want) || count != uint64(len(test.want)) || pages != max(len(test.want), 1) {
			t.Errorf("%v: found %v in %d pages and counted %d, want %v", test.filter, offsets, pages, count, test.want)
		}
	}

	sweep := func(filter *apipb.DeadLetterFilter, purge bool) (*apipb.DeadLetterOutcome, error) {
		return c.Leader().Admin().SweepDeadLetters(c.Context(), &apipb.DeadLetterSweep{Group: "g", Filter: filter, Purge: purge})
	}
	for _, filter := range []*apipb.DeadLetterFilter{{Key: new(" ")}, {Text: new("")}, {FromMs: &later, ToMs: new(later - 1)}, {Text: new(strings.Repeat("x", 1025))},
		{Text: new("refund 1 ")}} {
		if _, err := sweep(filter, true); fault.CodeOf(err) != apipb.Code_BAD_REQUEST {
			t.Errorf("a purge of %.40v: %v", filter, err)
		}
	}
	if outcome := must(sweep(&apipb.DeadLetterFilter{Key: new("order-42")}, false))(t); !slices.Equal(outcome.Offsets, []uint64{1, 2}) {
		t.Errorf("the redrive took %v", outcome)
	}
	// The other letter with this id was redriven, and this one is deleted.
	one := &apipb.DeadLetterFilter{MessageIds: []string{"twin"}, Offsets: []uint64{0}}
	must(sweep(one, true))(t)
	if outcome := must(sweep(one, false))(t); len(outcome.Taken)+len(outcome.Redriven) > 0 {
		t.Errorf("the redrive of a deleted letter gave %v", outcome)
	}
	if left, _, _ := searchAll(t, c, &apipb.DeadLetterSearch{}); !slices.Equal(left, []uint64{3}) {
		t.Errorf("%v are left", left)
	}
}

func TestASweepEndsWithItsQueue(t *testing.T) {
	c := nodetest.Start(t, 1)
	admin := c.Leader().Admin()
	bury(t, c, "old", nodetest.Messages("old", 3)...)
	purge := &apipb.DeadLetterSelection{Group: "g", Limit: 1}
	purge.Page = must(admin.PurgeDeadLetters(c.Context(), purge))(t).NextPage
	must(admin.DeleteGroup(c.Context(), &apipb.Name{Name: "g"}))(t)
	bury(t, c, "new", nodetest.Messages("new", 3)...)
	if outcome := must(admin.PurgeDeadLetters(c.Context(), purge))(t); len(outcome.Taken) > 0 || outcome.NextPage != "" {
		t.Errorf("the purge went on in the new group's queue: %v", outcome)
	}
	if offsets, _, _ := searchAll(t, c, &apipb.DeadLetterSearch{Page: purge.Page}); len(offsets) > 0 {
		t.Errorf("a search went on to %v", offsets)
	}
}

func TestAnExportOfWhatOnlyAClassicClientMaySendIsSentAgain(t *testing.T) {
	c := nodetest.Start(t, 1)
	n := c.Leader()
	bury(t, c, "t", &apipb.Message{Id: "a", SendId: 7, Body: []byte("x"), Tag: "a|b", Properties: map[string]string{"error": "line 1\n\tline 2"}})
	line := must(json.Marshal(views.NewExportedLetter(n.DeadLetters("g")[0])))(t)
	for entry, err := range must(msgfile.Read(bytes.NewReader(line), msgfile.Options{}))(t).Entries() {
		must(entry, err)(t).Message.Id = "b"
		n.Send("t", entry.Message)
	}
	if got := n.Take("t", "g", 1, time.Hour)[0].Message; got.Tag != "a|b" || got.Properties["error"] != "line 1\n\tline 2" {
		t.Errorf("it came back as %v", got)
	}
}

func TestAPageOfASearchDecompressesOnlySoMuch(t *testing.T) {
	c := nodetest.Start(t, 1)
	bomb := gzipped(make([]byte, 17<<20))
	bury(t, c, "t", &apipb.Message{Id: "a", Gzip: true, Body: bomb}, &apipb.Message{Id: "b", Gzip: true, Body: bomb}, &apipb.Message{Id: "c", Body: []byte("needle")})
	if offsets, _, pages := searchAll(t, c, &apipb.DeadLetterSearch{Filter: &apipb.DeadLetterFilter{Text: new("needle")}}); !slices.Equal(offsets, []uint64{2}) || pages != 2 {
		t.Errorf("found %v in %d pages", offsets, pages)
	}
}

func TestAnExportedLetterIsReadBackAsItWasSent(t *testing.T) {
	text := []byte(" line\r\n\x00\u2028\"é\" ")
	for name, message := range map[string]*apipb.Message{
		"text":    {Body: text, Tag: " spaced ", Keys: []string{" a", "b,c"}, Properties: map[string]string{"p": " v "}, MessageGroup: "g "},
		"binary":  {Body: []byte{0xff, 0, 0xc3}, Priority: new(int32(0)), Flag: 7},
		"json":    {Body: []byte(`{"n": 12345678901234567890}`), LiteTopic: "chat"},
		"delayed": {Body: text, DueMs: new(int64(1_700_000_000_123))},
		"damaged": {Body: []byte("not gzip"), Gzip: true},
		"large":   {Body: gzipped(make([]byte, limits.BodyBytes+1)), Gzip: true},
		"packed":  {Body: gzipped(text), Gzip: true},
	} {
		want := proto.CloneOf(message)
		if name == "packed" {
			want.Body, want.Gzip = text, false
		}
		message.Id = name
		line := must(json.Marshal(views.NewExportedLetter(&apipb.Delivery{Message: message})))(t)
		var read []*apipb.Message
		for entry, err := range must(msgfile.Read(bytes.NewReader(line), msgfile.Options{}))(t).Entries() {
			read = append(read, must(entry, err)(t).Message)
		}
		if len(read) != 1 || !proto.Equal(read[0], want) {
			t.Errorf("%s: %.200s was read as %.200v", name, line, read)
		}
	}
}
