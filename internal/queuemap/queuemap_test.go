package queuemap

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/shardkey"
)

func TestIDsAreDenseAndOutlastGrowth(t *testing.T) {
	for shards := 1; shards <= 5; shards++ {
		for queues := uint32(1); queues <= 5; queues++ {
			// A topic gains queues, which its layout does not know of. A dead-letter queue gains shards.
			for layout, grown := range map[Layout]Layout{{shards, 0}: {shards, 0}, {shards, queues}: {shards + 1, queues}} {
				for id := range queues * uint32(shards) {
					place, local := layout.Find(id)
					if place >= shards || local >= queues || grown.ID(place, local) != id || shards == 1 && local != id {
						t.Fatalf("%+v with %d queues has queue %d at place %d as %d", layout, queues, id, place, local)
					}
				}
			}
		}
	}
}

func TestAKeyWinsOverTheQueue(t *testing.T) {
	layout, keyOn := Layout{Shards: 2}, map[int]string{}
	for i := 0; len(keyOn) < 2; i++ {
		keyOn[shardkey.Of(fmt.Sprint(i)).Among(2)] = fmt.Sprint(i)
	}
	queue := new(uint32(7))
	plain, keyed := &apipb.Message{Queue: queue}, &apipb.Message{Queue: queue, Keys: []string{keyOn[0]}}
	grouped := func(place int) *apipb.Message { return &apipb.Message{Queue: queue, MessageGroup: keyOn[place]} }
	for name, c := range map[string]struct {
		messages []*apipb.Message
		want     int
		same     bool
	}{
		"a plain message":     {[]*apipb.Message{plain}, 1, true},
		"a key, and no delay": {[]*apipb.Message{keyed}, 1, true},
		"a timer with no key": {[]*apipb.Message{{Queue: queue, DelayMs: new(int64(1))}}, 1, true},
		"a timer with a key":  {[]*apipb.Message{{Queue: queue, DelayMs: new(int64(1)), Keys: keyed.Keys}}, 0, true},
		"a message group":     {[]*apipb.Message{grouped(0)}, 0, true},
		"no queue":            {[]*apipb.Message{{Id: keyOn[1]}}, 1, true},
		"a mixed batch":       {[]*apipb.Message{plain, grouped(0)}, 0, false},
		"two message groups":  {[]*apipb.Message{grouped(0), grouped(1)}, -1, false},
	} {
		place, err := layout.PlaceSend(&apipb.SendRequest{Messages: c.messages})
		if err != nil {
			place = -1
		}
		if each, same := layout.PlaceEach(c.messages); place != c.want || same != c.same || same && each != place {
			t.Errorf("%s: together at %d (%v), and alone at %d, %t", name, place, err, each, same)
		}
	}
}

func TestOneNoticeHasEveryPartsOffsets(t *testing.T) {
	parts := []*forwardpb.Reposition{{ClientIds: []string{"a"}, Offsets: []uint64{10, 11}}, {ClientIds: []string{"a", "b"}, Offsets: []uint64{20, 21}}}
	for layout, want := range map[Layout]string{{2, 0}: "[a b] [10 20 11 21]", {2, 2}: "[a b] [10 11 20 21]", {2, 1}: "[] []"} {
		if joined := layout.JoinRepositions(parts); fmt.Sprint(joined.GetClientIds(), joined.GetOffsets()) != want {
			t.Errorf("%+v gave %v", layout, joined)
		}
	}
	if joined := (Layout{Shards: 2}).JoinRepositions([]*forwardpb.Reposition{parts[0], nil}); joined != nil {
		t.Errorf("a part with no notice gave %v", joined)
	}
}

func TestPhysicalOffsets(t *testing.T) {
	last := PhysicalOffset(shardid.Limit-1, 1<<50)
	if shard, offset := SplitOffset(last); shard != shardid.Limit-1 || offset != 1<<50 || last > math.MaxInt64 || PhysicalOffset(0, 9) != 9 {
		t.Errorf("%d is offset %d of shard %d", last, offset, shard)
	}
}

func TestPeersLeaveOutOnlyThoseWhoHaveGone(t *testing.T) {
	// An answer is its ids. A ? marks one as unconfirmed, and the caller is a.
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"all agree":                      {[]string{"a b", "a b"}, "a b"},
		"one is down":                    {[]string{"down", "a b"}, "a b"},
		"one is new":                     {[]string{"a b?", ""}, "a b"},
		"one is being told":              {[]string{"a b c", "a"}, "a b c"},
		"one is back from an outage":     {[]string{"a? gone?", "a b"}, "a b"},
		"all have new leaders":           {[]string{"a? b?", "a? b?"}, "a b"},
		"one lists other topics' too":    {[]string{"a b", "b other"}, "a b"},
		"the caller has sent no id, yet": {[]string{"b c", "b"}, "b c"},
	} {
		answers := make([]*forwardpb.Peers, len(c.answers))
		for i, text := range c.answers {
			if text == "down" {
				continue
			}
			answer := &forwardpb.Peers{}
			for word := range strings.FieldsSeq(text) {
				id, unconfirmed := strings.CutSuffix(word, "?")
				if answer.ClientIds = append(answer.ClientIds, id); unconfirmed {
					answer.Unconfirmed = append(answer.Unconfirmed, id)
				}
			}
			answers[i], answer.KnowsCaller = answer, slices.Contains(answer.ClientIds, "a")
		}
		if got := strings.Join(MergePeers(answers), " "); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestARosterHasEachMemberOnceWithAllItsLocks(t *testing.T) {
	filters, idle := &apipb.Conflict{Kind: apipb.ConflictKind_CONFLICT_KIND_FILTERS}, &apipb.Conflict{Kind: apipb.ConflictKind_CONFLICT_KIND_IDLE_BACKLOG}
	merged := MergeRosters([]*apipb.ClassicRoster{
		nil,
		{Count: 1, Consumers: []*apipb.ClassicConsumer{{ClientId: "b", Locks: 1}}, Conflicts: []*apipb.Conflict{filters, idle}},
		{Count: 2, Consumers: []*apipb.ClassicConsumer{{ClientId: "a"}, {ClientId: "b", Locks: 2}}, Conflicts: []*apipb.Conflict{filters}},
	})
	want := &apipb.ClassicRoster{Count: 2, Consumers: []*apipb.ClassicConsumer{{ClientId: "a"}, {ClientId: "b", Locks: 3}}, Conflicts: []*apipb.Conflict{filters, idle}}
	if !proto.Equal(merged, want) || MergeRosters([]*apipb.ClassicRoster{nil}) != nil {
		t.Errorf("got %v", merged)
	}
}
