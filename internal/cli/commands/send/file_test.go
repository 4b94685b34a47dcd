package send

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/msgfile"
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

func TestAFileThatStopsSaysWhere(t *testing.T) {
	for unknown, want := range map[int]string{
		0: "full\nSent 1 of 4 messages: all before line 4, and none from there on",
		2: "full\nSent 1 of 4 messages. Lines 4 to 5 may have been stored too",
	} {
		if err := stoppedAt([]int{4, 5, 6}, 1, unknown, 4, fault.New(apipb.Code_LIMIT_REACHED, "full")); !strings.Contains(err.Error(), want) {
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
