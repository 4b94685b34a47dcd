package lite

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func emptyStore(t *testing.T) Config {
	t.Helper()
	store := kv.New(kv.Config{Dir: t.TempDir()})
	if err := store.Load(""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return Config{KV: store}
}

func TestASendAfterARestartLoadsOnlySoManyNames(t *testing.T) {
	const parent, stored = 1, 50 * namesPerSend
	config, sent := emptyStore(t), map[string]uint64{}
	topics := LoadTopics(config)
	send := func(number int) {
		name := fmt.Sprint("n", number)
		if offset := topics.Append(parent, name, 0, 1); offset != sent[name] {
			t.Fatalf("message %d of %s got the offset %d", sent[name], name, offset)
		}
		sent[name]++
	}
	for i := range stored {
		send(2 * i)
	}
	topics.Flush()

	// Old and new names come both before and behind the place that loading has reached.
	topics = LoadTopics(config)
	random := rand.New(rand.NewPCG(7, 7))
	for sends := uint64(1); sends <= stored; sends++ {
		send(random.IntN(2 * stored))
		if loaded := topics.parents[parent].names.count; loaded > sends*(namesPerSend+1) {
			t.Fatalf("%d sends loaded %d names", sends, loaded)
		}
	}
	if !topics.parents[parent].names.complete || topics.Count(parent) != uint64(len(sent)) {
		t.Errorf("counted %d of %d lite topics, with the names %+v", topics.Count(parent), len(sent), topics.parents[parent].names.complete)
	}
}

func TestTheClusterHoldsOnlySoManySubscriptions(t *testing.T) {
	r, client, rules := Load(emptyStore(t)), Client{Group: 1, ID: "c"}, Rules{Quota: 10}
	r.subscriptions = limits.LiteSubscriptions - 1
	admitted, err := r.Admit(client, rules, []string{"last"})
	if err != nil {
		t.Fatalf("at the limit: %v", err)
	}
	r.Subscribe(admitted, 1)
	_, err = r.Admit(client, rules, []string{"one-more"})
	if fault.CodeOf(err) != apipb.Code_LITE_QUOTA_EXCEEDED || !strings.Contains(err.Error(), fmt.Sprint(limits.LiteSubscriptions)) {
		t.Errorf("past the limit: %v", err)
	}
	if _, err := r.Admit(client, rules, []string{"last"}); err != nil {
		t.Errorf("a subscription that it holds already: %v", err)
	}
}
