// Package parity compares Ferry with RocketMQ at both sides of every limit, in raw gRPC.
//
// Whatever RocketMQ accepts, Ferry must accept, unless the case gives a reason. The cases run
// against Ferry, or against RocketMQ when ../run.sh has started it. Each holds both answers.
package parity

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// An answer is the name of a RocketMQ status code, or of gRPC's if the call itself failed.
type answer string

func answerOf(code rmqpb.Code) answer { return answer(code.String()) }

const (
	ok answer = "OK"
	// empty is a poll that was accepted, and returned no message.
	empty answer = "MESSAGE_NOT_FOUND"
	// timesOut is for a request that RocketMQ accepts, but may not finish in time.
	timesOut answer = "accepted, in part"
)

func (a answer) accepts() bool { return a == ok || a == empty || a == timesOut }

type testCase struct {
	name            string
	call            func(*client) answer
	rocketMQ, ferry answer
	// why is the reason for which Ferry refuses what RocketMQ accepts.
	why reason
}

// both is a case with one answer.
func both(name string, call func(*client) answer, want answer) testCase {
	return testCase{name: name, call: call, rocketMQ: want, ferry: want}
}

// differ is a case that RocketMQ refuses, or that neither does.
func differ(name string, call func(*client) answer, rocketMQ, ferry answer) testCase {
	return testCase{name: name, call: call, rocketMQ: rocketMQ, ferry: ferry}
}

// refused is a case that only Ferry refuses.
func refused(name string, call func(*client) answer, rocketMQ, ferry answer, why reason) testCase {
	return testCase{name, call, rocketMQ, ferry, why}
}

// A reason is the first cell of a row in docs/limits.md, which explains it.
type reason string

const (
	twoKinds      reason = "A message with two of a message group, a lite topic, a delivery time and a transaction"
	reusedID      reason = "Another message under an id that is in the dedup window"
	misreadFilter reason = "A filter that RocketMQ misreads"
	manyFilters   reason = "More filters in one group than the limit"
	oddNamespace  reason = "A namespace that cannot be part of a name"
	oddID         reason = "A message id or client id that no client makes"
	hugeRequest   reason = "A batch or filter past the limits above"
	liteQuota     reason = "More lite subscriptions than `--lite-quota`"
)

func allCases() []testCase {
	return slices.Concat(sendCases(), typeCases(), batchCases(), nameCases(), receiveCases(), filterCases(), leaseCases(), liteCases(), clientCases())
}

func TestEachCaseGetsItsAnswer(t *testing.T) {
	server := serverUnderTest(t)
	if !server.isFerry {
		warmUp(t, server)
	}
	for _, c := range allCases() {
		t.Run(c.name, func(t *testing.T) {
			want := c.rocketMQ
			switch {
			case server.isFerry: // RocketMQ's internal calls time out under load, so its cases run serially.
				t.Parallel()
				want = c.ferry
			case want == timesOut:
				t.Skip("RocketMQ has no such limit, but its answer depends on its speed")
			}
			caller := newClient(t, server)
			if got := c.call(caller); got != want {
				t.Errorf("got %s, want %s: %.300s", got, want, caller.lastText)
			}
		})
	}
}

func TestFerryRefusesWhatRocketMQAcceptsOnlyForAStatedReason(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range allCases() {
		if stricter := c.rocketMQ.accepts() && !c.ferry.accepts(); stricter != (c.why != "") {
			t.Errorf("%s: RocketMQ gives %s and Ferry %s, with the reason %q", c.name, c.rocketMQ, c.ferry, c.why)
		}
		if c.why != "" && !strings.Contains(string(page), "\n| "+string(c.why)+" |") {
			t.Errorf("%s: docs/limits.md has no row for %q", c.name, c.why)
		}
	}
}
