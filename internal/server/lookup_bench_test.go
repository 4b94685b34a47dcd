package server_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// BenchmarkLookUp fills one node with a million messages and another with ten million, each with
// one key, and then asks them in turn about messages picked at random.
func BenchmarkLookUp(b *testing.B) {
	sizes := []int{1_000_000, 10_000_000}
	id := func(i int) string { return fmt.Sprintf("%032x", uint64(i)*0x9e3779b97f4a7c15) }
	var nodes []*nodetest.Node
	for _, size := range sizes {
		c := nodetest.Start(b, 1, func(_ string, tuning *cluster.Tuning) { tuning.SegmentBytes = 64 << 20 })
		n, body := c.Leader(), make([]byte, 100)
		for sent := 0; sent < size; {
			messages := make([]*apipb.Message, 1000)
			for i := range messages {
				messages[i] = &apipb.Message{Id: id(sent), Body: body, Keys: []string{fmt.Sprint("order-", sent)}}
				sent++
			}
			n.Send("orders", messages...)
		}
		awaitIndex(c, n, 512<<10)
		nodes = append(nodes, n)
	}
	for name, search := range map[string]func(i int) *apipb.FindRequest{
		"get": func(i int) *apipb.FindRequest { return &apipb.FindRequest{MessageId: id(i)} },
		"find": func(i int) *apipb.FindRequest {
			return &apipb.FindRequest{Topic: "orders", Key: fmt.Sprint("order-", i)}
		},
	} {
		var micros [2][]float64
		for round := range 2000 {
			at, began := round%2, time.Now()
			if found := findAll(b, nodes[at], search(rand.N(sizes[at]))).Found; len(found) != 1 {
				b.Fatalf("%s found %v", name, found)
			}
			micros[at] = append(micros[at], float64(time.Since(began).Microseconds()))
		}
		median := func(at int) float64 { return slices.Sorted(slices.Values(micros[at]))[len(micros[at])/2] }
		b.ReportMetric(median(0), name+"-1M-µs")
		b.ReportMetric(median(1), name+"-10M-µs")
		b.ReportMetric(median(1)/median(0), name+"-ratio")
	}
	b.ReportMetric(nodes[1].Metric("ferry_lookup_index_bytes")/float64(2*sizes[1]), "bytes/term")
}
