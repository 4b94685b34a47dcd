package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const lookupFiles = "shard-0/state/lookup/*.run"

// findAll returns every page of a search as one.
func findAll(t testing.TB, n *nodetest.Node, request *apipb.FindRequest) *apipb.FoundList {
	t.Helper()
	all, request := &apipb.FoundList{}, request.CloneVT()
	for more := true; more; more = request.Page != "" {
		page, err := n.Admin().FindMessages(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		all.Found, request.Page = append(all.Found, page.Found...), page.NextPage
	}
	return all
}

func awaitIndex(c *nodetest.Cluster, n *nodetest.Node, unindexedBytes float64) {
	c.Eventually(func() error {
		if left := n.Metric("ferry_lookup_unindexed_bytes"); left > unindexedBytes {
			return fmt.Errorf("%v bytes are not indexed", left)
		}
		return nil
	})
}

func TestLongANodeGivesTheSameAnswersWithItsLookUpIndexDeletedOrDamaged(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	for _, topic := range []string{"orders", "refunds"} {
		messages := nodetest.Messages(topic, 1000)
		for i, message := range messages {
			message.Keys = []string{fmt.Sprint("order-", i%100)}
		}
		messages[7].DelayMs = new(time.Hour.Milliseconds())
		n.Send(topic, messages...)
	}
	failed := n.Take("orders", "billing", 1, time.Hour)[0]
	_, err := n.Admin().DeadLetter(c.Context(), &apipb.DeadLetterRequest{Topic: "orders", Group: "billing", Handle: failed.Handle})
	check(t, err)

	searches := []*apipb.FindRequest{{MessageId: failed.Message.Id}, {Key: "order-7", Limit: 3}, {Topic: "refunds", Key: "order-99"}, {Key: "order-100"}}
	var want []*apipb.FoundList
	var counts []int
	for _, search := range searches {
		found := findAll(t, n, search)
		want, counts = append(want, found), append(counts, len(found.Found))
	}
	if !slices.Equal(counts, []int{2, 20, 10, 0}) {
		t.Fatalf("the searches found %v copies", counts)
	}

	eachFile := func(change func(name string, data []byte) error) func() {
		return func() {
			names, _ := filepath.Glob(filepath.Join(n.Dir, lookupFiles))
			if len(names) == 0 {
				t.Fatal("the node has no index")
			}
			for _, name := range names {
				data, err := os.ReadFile(name)
				check(t, err)
				check(t, change(name, data))
			}
		}
	}
	for name, harm := range map[string]func(){
		"deleted": func() { check(t, os.RemoveAll(filepath.Dir(filepath.Join(n.Dir, lookupFiles)))) },
		"cut":     eachFile(func(name string, data []byte) error { return os.Truncate(name, int64(len(data)/2)) }),
		"zeroed behind its header": eachFile(func(name string, data []byte) error {
			clear(data[1024:])
			return os.WriteFile(name, data, 0o600)
		}),
	} {
		awaitIndex(c, n, 8<<10)
		n.Stop()
		harm()
		n.Start()
		for i, search := range searches {
			if got := findAll(t, c.Leader(), search); !proto.Equal(got, want[i]) {
				t.Fatalf("with the index %s, %v gave %v, want %v", name, search, got, want[i])
			}
		}
	}
	awaitIndex(c, n, 8<<10)
	if damaged := n.Metric("ferry_damage_found_total"); damaged > 0 {
		t.Errorf("the node went into repair %v times", damaged)
	}
}
