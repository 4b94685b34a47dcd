package members

import (
	"fmt"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

func joinsOf(groups ...string) (joins []*statepb.JoinRoster) {
	for _, group := range groups {
		joins = append(joins, &statepb.JoinRoster{Group: group, Consumer: &statepb.Consumer{ClientId: "a"}})
	}
	return joins
}

func TestWhatANodeReportsOverTime(t *testing.T) {
	now := time.Now()
	p, old, reconnected := NewPresence(func() time.Time { return now }), &serve.Conn{}, &serve.Conn{}
	step := func(wait time.Duration, conn *serve.Conn, groups []string, want string) {
		t.Helper()
		if now = now.Add(wait); conn != nil {
			if err := p.set(conn, "", joinsOf(groups...)); err != nil {
				t.Fatal(err)
			}
		}
		report := p.Attendance()
		if got := fmt.Sprintf("present=%d departed=%d doubled=%d", len(report.Present), len(report.Departed), len(report.Doubled)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	lock, g := &statepb.LockQueues{Group: "g", ClientId: "a"}, []string{"g"}

	step(0, old, []string{"g", "h"}, "present=2 departed=0 doubled=0")
	step(time.Second, old, g, "present=1 departed=1 doubled=0")
	step(16*time.Second, nil, nil, "present=1 departed=0 doubled=0")
	if !p.mayLock(old, lock) {
		t.Fatal("the only connection may not lock")
	}

	// The old connection is dead, and this node has not noticed.
	step(31*time.Second, reconnected, g, "present=1 departed=0 doubled=0")
	if p.mayLock(reconnected, lock) {
		t.Fatal("a second connection may lock while the first trusts its locks")
	}
	if now = now.Add(time.Second); !p.mayLock(reconnected, lock) {
		t.Fatal("a dead connection keeps its client from locking")
	}
	// Another heartbeat on it shows a second process.
	step(time.Second, old, g, "present=1 departed=0 doubled=1")
	step(time.Second, reconnected, g, "present=1 departed=0 doubled=1")
	p.closed(old)
	step(119*time.Second, nil, nil, "present=1 departed=0 doubled=0")
	step(time.Second, nil, nil, "present=0 departed=1 doubled=0")
	if p.closed(reconnected); p.count+len(p.byConn)+len(p.byGroup) > 0 {
		t.Errorf("the table still holds %d memberships, %d connections and %d groups", p.count, len(p.byConn), len(p.byGroup))
	}
}

func TestANodeHoldsABoundedNumberOfMemberships(t *testing.T) {
	p, conn := NewPresence(time.Now), &serve.Conn{}
	p.count = nodeMemberships - 1
	for range 2 {
		if err := p.set(conn, "", joinsOf("g")); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.set(conn, "", joinsOf("g", "h")); fault.CodeOf(err) != apipb.Code_LIMIT_REACHED {
		t.Errorf("one too many gave %v", err)
	}
}

func TestANodeHoldsABoundedNumberOfSubscriptions(t *testing.T) {
	p, conn, joins := NewPresence(time.Now), &serve.Conn{}, joinsOf("g")
	p.topics = nodeSubscriptions - 2
	for _, topics := range []int{2, 2, 1, 3, 2} {
		joins[0].Consumer.Subscriptions = make([]*statepb.Subscription, topics)
		if err := p.set(conn, "", joins); (fault.CodeOf(err) == apipb.Code_LIMIT_REACHED) != (topics == 3) {
			t.Errorf("%d subscriptions, with room for 2, gave %v", topics, err)
		}
	}
	if p.closed(conn); p.topics != nodeSubscriptions-2 {
		t.Errorf("%d subscriptions are counted after the close", p.topics)
	}
}

func FuzzHeartbeat(f *testing.F) {
	f.Add(`{"clientID":"a","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g","subscriptionDataSet":[` +
		`{"topic":"u","subString":"a||b"},{"topic":"t","subString":"n > 1","expressionType":"SQL92"}]}]}`)
	f.Add(`{"clientID":"a","producerDataSet":[null],"consumerDataSet":[null,{"subscriptionDataSet":[null]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		var data heartbeatData
		if remoting.UnmarshalRequest([]byte(body), &data) != nil || data.check() != nil {
			return
		}
		for _, consumer := range data.Consumers {
			if _, err := consumer.member("ns"); err != nil && fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER {
				t.Errorf("a subscription was refused with %v", err)
			}
		}
	})
}
