package produce

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// laneOf has count copies of a send waiting for topic t, and no goroutine.
func laneOf(each *send, count int) *lanes {
	waiting := new(lane)
	for range count {
		waiting.add(each)
	}
	return &lanes{byKey: map[laneKey]*lane{{topic: "t"}: waiting}}
}

func TestOnlyABusyLaneLingers(t *testing.T) {
	const took, comeAfter = 9 * time.Millisecond, time.Millisecond
	for name, test := range map[string]struct {
		waiting, answered, coming, bytes int
		took, want                       time.Duration
	}{
		"light traffic":          {waiting: 7, answered: 8, took: took},
		"oneway sends":           {waiting: 100, took: took},
		"a full proposal waits":  {waiting: 16, answered: 16, bytes: gatherBytes / 16, took: took},
		"all come back":          {waiting: 8, answered: 8, coming: 8, took: took, want: comeAfter},
		"the proposal fills up":  {waiting: 8, answered: 16, coming: 8, bytes: gatherBytes / 16, took: took, want: comeAfter},
		"one does not come back": {waiting: 8, answered: 8, coming: 7, took: took, want: took / lingerShare},
		"after a slow proposal":  {answered: 16, took: time.Second, want: longestLinger},
	} {
		synctest.Test(t, func(t *testing.T) {
			each := &send{topic: "t", bytes: test.bytes}
			waiting, began := laneOf(each, test.waiting), time.Now()
			defer time.AfterFunc(comeAfter, func() {
				for range test.coming {
					waiting.add(nil, each)
				}
			}).Stop()
			if waiting.linger(laneKey{topic: "t"}, test.answered, test.took); time.Since(began) != test.want {
				t.Errorf("%s: the lane lingered for %v, not %v", name, time.Since(began), test.want)
			}
		})
	}
}

// A batch has its properties in its items, and not in its header.
func TestAProposalOfBatchesStaysWithinALogEntry(t *testing.T) {
	item := remoting.BatchItem{Body: []byte("b"), Properties: remoting.NewProperties("p", strings.Repeat("v", 3000))}
	messages, _, err := readMessages(header{batch: true}, slices.Repeat(item.Append(nil), 100), "127.0.0.1:1")
	if err != nil {
		t.Fatal(err)
	}
	waiting, request := laneOf(&send{call: &serve.Call{}, messages: messages, bytes: weigh(messages)}, limits.ClientBatch/len(messages)), &apipb.SendRequest{}
	for _, taken := range waiting.take(laneKey{topic: "t"}) {
		request.Messages = append(request.Messages, taken.messages...)
	}
	if size := request.SizeVT(); size > gatherBytes || size < gatherBytes/2 {
		t.Errorf("the proposal has %d bytes, and the limit is %d", size, gatherBytes)
	}
}
