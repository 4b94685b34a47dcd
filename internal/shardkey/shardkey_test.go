package shardkey

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The hashes are XXH64's, with seed 0.
func TestPlacesNeverChange(t *testing.T) {
	for key, want := range map[string]struct {
		hash   Hash
		places [4]int
	}{
		"a":    {0xd24ec4f1a98c6e5b, [4]int{0, 1, 2, 52}},
		"abc":  {0x44bc2cf5ad770999, [4]int{0, 0, 0, 17}},
		"asdf": {0x415872f599cea71e, [4]int{0, 0, 0, 16}},
	} {
		hash := Of(key)
		if places := [4]int{hash.Among(1), hash.Among(2), hash.Among(3), hash.Among(64)}; hash != want.hash || places != want.places {
			t.Errorf("%q has hash %x and places %v, want %x and %v", key, hash, places, want.hash, want.places)
		}
	}
}

func TestWhatPlacesAMessage(t *testing.T) {
	keys, soon := []string{"first", "second"}, new(int64(1))
	for want, message := range map[string]*apipb.Message{
		"id":     {Id: "id", Keys: keys},
		"timer":  {Id: "timer", DelayMs: soon},
		"group":  {Id: "id", Keys: keys, MessageGroup: "group"},
		"lite":   {Id: "id", Keys: keys, LiteTopic: "lite"},
		"first":  {Id: "id", Keys: keys, DueMs: soon},
		"second": {Id: "id", Keys: keys, DelayMs: soon, Properties: map[string]string{limits.PropertyReplaceKey: "second"}},
	} {
		if OfMessage(message) != Of(want) {
			t.Errorf("%v is not placed by %q", message, want)
		}
	}
}

func TestIdsInSequenceSpreadEvenly(t *testing.T) {
	var counts [3]int
	for i := range 30_000 {
		counts[Of(fmt.Sprintf("%034X", i)).Among(3)]++
	}
	for _, count := range counts {
		if count < 9_500 || count > 10_500 {
			t.Fatalf("the places got %v", counts)
		}
	}
}

// Of two places, "abc" and "asdf" have the first, and "a" the second.
func TestABatchHasOnePlace(t *testing.T) {
	for _, c := range []struct {
		request *apipb.SendRequest
		want    int
	}{
		{&apipb.SendRequest{Messages: []*apipb.Message{{Id: "a"}, {Id: "abc"}}}, 1},
		{&apipb.SendRequest{Messages: []*apipb.Message{{Id: "a"}, {Id: "abc"}}, NamedBy: new(uint32(1))}, 0},
		{&apipb.SendRequest{Messages: []*apipb.Message{{Id: "a"}, {MessageGroup: "abc"}, {LiteTopic: "asdf"}}}, 0},
	} {
		if got, err := PlaceSend(c.request, 2); got != c.want || err != nil {
			t.Errorf("%v has place %d (%v), want %d", c.request, got, err, c.want)
		}
		if Together(c.request.Messages, 2) {
			t.Errorf("%v would not stay together if sent alone", c.request)
		}
	}
	spanning := &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{{Id: "x"}, {MessageGroup: "abc"}, {Keys: []string{"a"}, DelayMs: new(int64(1))}}}
	_, err := PlaceSend(spanning, 2)
	if fault.CodeOf(err) != apipb.Code_BAD_REQUEST || !strings.Contains(err.Error(), `message 2 (message group "abc") and message 3 (key "a")`) {
		t.Errorf("keys of two places got %v", err)
	}
}

func TestOnlyATimerHasStrayKeys(t *testing.T) {
	message := &apipb.Message{Keys: []string{"abc", "a", "asdf"}}
	if keys := slices.Collect(Strays(message, 0, 2)); keys != nil {
		t.Errorf("a message that is no timer has the stray keys %v", keys)
	}
	message.DelayMs = new(int64(1))
	if keys := slices.Collect(Strays(message, 0, 2)); !slices.Equal(keys, []string{"a"}) {
		t.Errorf("a timer with one key of the other place has the stray keys %v", keys)
	}
}
