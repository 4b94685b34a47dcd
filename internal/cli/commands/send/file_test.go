package send

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/msgfile"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// linesOf returns a file of count messages, one a line.
func linesOf(count int, message func(line int) *apipb.Message) fileEntries {
	return func(yield func(msgfile.Entry, error) bool) {
		for line := 1; line <= count && yield(msgfile.Entry{Line: line, Message: message(line)}, nil); {
			line++
		}
	}
}

func TestRequestsStayWithinTheLimits(t *testing.T) {
	const keys = limits.PropertyBytes / 2
	for want, like := range map[int]*apipb.Message{
		limits.Batch:               {Body: []byte("x")},
		999:                        {Body: make([]byte, limits.RequestBytes/limits.Batch-66)},
		7:                          {Body: make([]byte, 1<<20)},
		2:                          {Body: make([]byte, limits.RequestBytes/2-1000)},
		limits.RequestItems / keys: {Body: []byte("x"), Keys: slices.Repeat([]string{"k"}, keys)},
	} {
		var sizes []int
		ids := adminclient.NewIDs()
		for batch, err := range batches(linesOf(want+1, func(int) *apipb.Message { return &apipb.Message{Body: like.Body, Keys: like.Keys} })) {
			if err != nil {
				t.Fatal(err)
			}
			request := &apipb.SendRequest{Topic: strings.Repeat("t", limits.TopicNameBytes)}
			for _, entry := range batch {
				stamp(entry.Message, ids)
				request.Messages = append(request.Messages, entry.Message)
			}
			if err := limits.CheckSend(request); err != nil {
				t.Error(err)
			}
			sizes = append(sizes, len(batch))
		}
		if !slices.Equal(sizes, []int{want, 1}) {
			t.Errorf("bodies of %d bytes went in requests of %v, want %d and 1", len(like.Body), sizes, want)
		}
	}
}

func TestAFileThatStopsSaysWhere(t *testing.T) {
	for cause, want := range map[error]string{
		fault.New(apipb.Code_LIMIT_REACHED, "full"): "Sent 1 of 4 messages: all before line 4, and none from there on",
		context.Canceled: "Sent 1 of 4 messages. Lines 4 to 5 may have been stored too",
	} {
		if err := stoppedAt([]msgfile.Entry{{Line: 4}, {Line: 5}}, 1, 4, cause); !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, want %q", err, want)
		}
	}
}

// nearlyFull is a cluster with room for 5 more lite topics and transactions.
type nearlyFull struct{ apipb.AdminClient }

func (nearlyFull) GetSettings(context.Context, *apipb.Empty, ...grpc.CallOption) (*apipb.Settings, error) {
	return &apipb.Settings{}, nil
}

func (nearlyFull) DescribeTopic(context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Topic, error) {
	return &apipb.Topic{LiteTopics: limits.LiteTopics - 5}, nil
}

func (nearlyFull) ListTransactions(_ context.Context, request *apipb.TransactionsRequest, _ ...grpc.CallOption) (*apipb.TransactionList, error) {
	if request.Page == "" {
		return &apipb.TransactionList{Transactions: make([]*apipb.Transaction, limits.Transactions-15), NextPage: "more"}, nil
	}
	return &apipb.TransactionList{Transactions: make([]*apipb.Transaction, 10)}, nil
}

func TestAFileThatWouldOverfillTheClusterIsRefusedFirst(t *testing.T) {
	for limit, message := range map[int]func(int) *apipb.Message{
		limits.LiteTopics:   func(line int) *apipb.Message { return &apipb.Message{Body: []byte("x"), LiteTopic: fmt.Sprint(line)} },
		limits.Transactions: func(int) *apipb.Message { return &apipb.Message{Body: []byte("x"), Transactional: true} },
	} {
		if total, err := precheck(t.Context(), new(cmdutil.Env), nearlyFull{}, "t", "f", linesOf(5, message)); total != 5 || err != nil {
			t.Errorf("up to the limit of %d: %d messages and %v", limit, total, err)
		}
		if _, err := precheck(t.Context(), new(cmdutil.Env), nearlyFull{}, "t", "f", linesOf(6, message)); err == nil || !strings.Contains(err.Error(), fmt.Sprint(limit)) {
			t.Errorf("past the limit of %d: %v", limit, err)
		}
	}
}
