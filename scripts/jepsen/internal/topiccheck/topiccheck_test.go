package topiccheck

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

func op(outcome history.Outcome, request, reply any) history.Op {
	return history.Op{Workload: "w", Outcome: outcome, Request: request, Reply: reply}
}

func send(outcome history.Outcome, id string) history.Op {
	return op(outcome, call.Send{Topic: "t", Messages: []call.Message{{ID: id}}}, nil)
}

func receive(id string) history.Op {
	return op(history.OK, call.Receive{Topic: "t"}, []call.Delivery{{Message: call.Message{ID: id}}})
}

func TestEachCheckSeesItsAnomaly(t *testing.T) {
	var (
		deleted   = op(history.OK, call.DeleteTopic{Topic: "t"}, nil)
		unknown   = op(history.Unknown, call.DeleteTopic{Topic: "t"}, nil)
		failed    = op(history.Failed, call.DeleteTopic{Topic: "t"}, nil)
		missing   = op(history.Failed, call.DeleteTopic{Topic: "t"}, call.Missing)
		finished  = op(history.OK, call.Count{Topic: "t"}, 0)
		backlog   = op(history.OK, call.Count{Topic: "t"}, 1)
		a         = send(history.OK, "a")
		twoLives  = []history.Op{send(history.OK, "old"), deleted, send(history.OK, "new"), receive("new"), finished, deleted}
		afterward = func(ops ...history.Op) []history.Op { return slices.Concat(twoLives, ops) }
	)
	for name, c := range map[string]struct {
		want string
		ops  []history.Op
	}{
		"two sound lives":                      {"", twoLives},
		"one life":                             {tooLittle, twoLives[2:]},
		"a message of an earlier life":         {resurrected, afterward(receive("old"))},
		"one of a topic that was found gone":   {resurrected, afterward(a, unknown, missing, receive("a"))},
		"one whose deletion is not confirmed":  {"", afterward(a, unknown, receive("a"))},
		"one whose send may have arrived late": {"", afterward(send(history.Unknown, "a"), deleted, receive("a"))},
		"a skipped message":                    {lost, afterward(a, finished)},
		"one that still waits":                 {"", afterward(a, backlog)},
		"one that a late deletion may take":    {"", afterward(unknown, deleted, a, finished)},
		"a deletion that failed, and did work": {lost, afterward(a, failed, missing)},
	} {
		var got string
		for _, anomaly := range All("w", c.ops) {
			got += anomaly.Check
		}
		if got != c.want {
			t.Errorf("%s: got %q in place of %q", name, got, c.want)
		}
	}
}
