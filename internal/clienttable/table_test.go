package clienttable

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

type clock struct{ time.Time }

func (c *clock) now() time.Time          { return c.Time }
func (c *clock) pass(span time.Duration) { c.Time = c.Add(span) }

func newClock() *clock { return &clock{time.Unix(1e9, 0)} }

func callerAt(id, address string) Caller {
	return Caller{Key{Protocol: apipb.ClientProtocol_CLIENT_PROTOCOL_GRPC, ID: id}, func() Details { return Details{ID: id, Address: address} }}
}

func caller(id string) Caller { return callerAt(id, "") }

func reading(topic string) Use { return Polling(&apipb.ReceiveRequest{Group: "g", Topic: topic}) }

func seesAll(string, string) bool { return true }

func list(request *apipb.ClientsRequest, tables ...*Table) ([]*forwardpb.Sighting, string) {
	var pages []*forwardpb.Sightings
	for _, table := range tables {
		pages = append(pages, table.Sightings(request, seesAll))
	}
	return Merge(pages, request.GetLimit())
}

func expect(t *testing.T, want string, tables ...*Table) {
	t.Helper()
	var rows []string
	found, _ := list(nil, tables...)
	for _, s := range found {
		rows = append(rows, fmt.Sprintf("%s%s %s %ds%s", s.Client.ClientId, s.Client.Address, s.Client.Topic, s.Client.SilentMs/1000, map[bool]string{true: " overdue"}[s.Overdue]))
	}
	if got := strings.Join(rows, ", "); got != want {
		t.Fatalf("the list is %q, want %q", got, want)
	}
}

func TestAClientIsListedForAsLongAsItShowsSignsOfLife(t *testing.T) {
	c := newClock()
	table := New(c.now)
	table.Note(caller("beating"), Sending("a"))
	table.Note(caller("gone"), Sending("a"))
	table.Begin(caller("leased"), reading("a")).End(time.Hour)
	table.Note(caller("lost"), Sending("a"))
	table.Lose(caller("lost").Key, 3*time.Second)
	table.Note(caller("returns"), Sending("a"))
	table.Lose(caller("returns").Key, 3*time.Second)
	table.Heartbeat(caller("returns").Key)
	waiting := table.Begin(caller("waiting"), reading("a"))
	c.pass(30 * time.Second)
	table.Heartbeat(caller("beating").Key)
	expect(t, "beating a 0s, gone a 30s, leased a 30s, returns a 30s, waiting a 0s", table)
	c.pass(30 * time.Second)
	waiting.End(0)
	c.pass(time.Second)
	expect(t, "beating a 31s, leased a 61s overdue, waiting a 1s", table)

	c.pass(time.Hour)
	for i := range table.shards {
		table.Heartbeat(Key{Connection: uint64(i)})
	}
	for i := range table.shards {
		if s := &table.shards[i]; len(s.clients) > 0 || s.uses != 0 {
			t.Fatalf("a shard keeps %d clients and counts %d uses", len(s.clients), s.uses)
		}
	}
}

func TestASubscriptionGoesWhenItsClientNoLongerNamesIt(t *testing.T) {
	c := newClock()
	table, from := New(c.now), caller("c")
	table.Declare(from, []Use{reading("dropped"), reading("kept")})
	table.Note(from, reading("polled"))
	table.Note(from, Sending("sent"))
	c.pass(30 * time.Second)
	table.Declare(from, []Use{reading("kept")})
	expect(t, "c sent 0s, c kept 0s, c polled 30s", table)
	c.pass(30 * time.Second)
	expect(t, "c sent 30s, c kept 30s", table)
}

func TestTheLatestNewsOfAClientWinsOverEveryNode(t *testing.T) {
	c := newClock()
	first, second := New(c.now), New(c.now)
	poll := first.Begin(callerAt("c", "@1"), reading("a"))
	c.pass(time.Second)
	second.Note(callerAt("c", "@2"), reading("a"))
	c.pass(time.Second)
	expect(t, "c@2 a 0s", first, second)
	second.Leave(caller("c").Key)
	expect(t, "", first, second)
	c.pass(30 * time.Second)
	poll.End(0)
	second.Heartbeat(caller("c").Key)
	c.pass(30 * time.Second)
	expect(t, "", second, first)
	first.Note(callerAt("c", "@3"), reading("a"))
	expect(t, "c@3 a 0s", first, second)
}

func TestPagesOverSeveralNodesHoldEachClientOnce(t *testing.T) {
	for seed := range uint64(30) {
		random, c := rand.New(rand.NewPCG(seed, 0)), newClock()
		tables, live := []*Table{New(c.now), New(c.now), New(c.now)}, map[string]bool{}
		for range random.IntN(200) {
			c.pass(time.Millisecond)
			table, from := tables[random.IntN(1+int(seed%3))], caller(fmt.Sprint("c", random.IntN(40)))
			topics := []string{"a", "b", "c"}
			for _, topic := range topics {
				table.Note(from, reading(topic))
			}
			leaves := random.IntN(3) == 0
			if c.pass(time.Millisecond); leaves {
				table.Leave(from.Key)
			}
			for _, topic := range topics {
				live[from.ID+" "+topic] = !leaves
			}
		}
		var got, want []string
		for row, is := range live {
			if is {
				want = append(want, row)
			}
		}
		for request, more := (&apipb.ClientsRequest{Limit: 1 + random.Uint32N(9)}), true; more; more = request.Page != "" {
			var page []*forwardpb.Sighting
			if page, request.Page = list(request, tables...); len(page) > int(request.Limit) {
				t.Fatalf("seed %d: a page has %d rows, and the limit is %d", seed, len(page), request.Limit)
			}
			for _, s := range page {
				got = append(got, s.Client.ClientId+" "+s.Client.Topic)
			}
		}
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func TestWhatAClientSaysIsBoundedAndValid(t *testing.T) {
	table, long := New(newClock().now), strings.Repeat("é", 5000)
	from := Caller{Key{ID: "c"}, func() Details { return Details{ID: "c\xff", Language: "x" + long, Version: "\xff"} }}
	table.Note(from, Use{"g", "a", apipb.ClientKind_CLIENT_KIND_PUSH, &Filter{SQL: "x" + long}})
	table.Note(from, Sending("no such name"))
	table.Note(from, Polling(&apipb.ReceiveRequest{Topic: "a"}))
	table.Note(caller(long), Sending("a"))
	found, _ := list(nil, table)
	if c := found[0].Client; len(found) != 1 || c.SizeVT() > 400 || !utf8.ValidString(c.ClientId+c.Language+c.Version+c.Sql) || !strings.HasSuffix(c.Sql, "é…") {
		t.Fatalf("the list is %v", found)
	}
	for i := range clientUses {
		if i == clientUses-1 && table.Sightings(nil, seesAll).Full {
			t.Fatalf("the table is full with %d uses", i)
		}
		table.Note(from, Sending(fmt.Sprint("t", i)))
	}
	if !table.Sightings(nil, seesAll).Full {
		t.Fatal("a use was turned away, and the list does not say so")
	}
}

func filled(count int) (*Table, []Caller) {
	table, callers := New(time.Now), make([]Caller, count)
	for i := range callers {
		callers[i] = callerAt(fmt.Sprintf("host-%d@%d@0@k3f9a", i%997, i), "10.0.0.1:4000")
		table.Begin(callers[i], reading("orders"))
	}
	return table, callers
}

func BenchmarkNoteASend(b *testing.B) {
	table, callers := filled(50_000)
	for i := 0; b.Loop(); i++ {
		table.Note(callers[i%100], Sending("orders"))
	}
}

func BenchmarkAPageOf50000Clients(b *testing.B) {
	table, _ := filled(50_000)
	for b.Loop() {
		if found, _ := list(&apipb.ClientsRequest{Limit: 50}, table); len(found) != 50 {
			b.Fatalf("the page has %d rows", len(found))
		}
	}
}
