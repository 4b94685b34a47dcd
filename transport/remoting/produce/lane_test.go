package produce

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// A batch has its properties in its items, and not in its header.
func TestAProposalOfBatchesStaysWithinALogEntry(t *testing.T) {
	item := remoting.BatchItem{Body: []byte("b"), Properties: remoting.NewProperties("p", strings.Repeat("v", 3000))}
	messages, _, err := readMessages(header{batch: true}, slices.Repeat(item.Append(nil), 100), "127.0.0.1:1")
	if err != nil {
		t.Fatal(err)
	}
	lane := slices.Repeat([]*send{{call: &serve.Call{}, messages: messages, bytes: weigh(messages)}}, limits.ClientBatch/len(messages))
	waiting, request := lanes{waiting: map[string]*[]*send{"t": &lane}}, &apipb.SendRequest{}
	for _, taken := range waiting.take("t") {
		request.Messages = append(request.Messages, taken.messages...)
	}
	if size := request.SizeVT(); size > gatherBytes || size < gatherBytes/2 {
		t.Errorf("the proposal has %d bytes, and the limit is %d", size, gatherBytes)
	}
}
