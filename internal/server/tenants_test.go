package server_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var monitor = &apipb.Grant{Right: apipb.Right_RIGHT_MONITOR}

func scrapeAs(t *testing.T, c *nodetest.Cluster, n *nodetest.Node, key, secret string) string {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, "https://"+n.HTTPAddress+"/metrics", nil)
	must(t, err)
	request.SetBasicAuth(key, secret)
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: c.TLS(), DisableKeepAlives: true}}).Do(request)
	must(t, err)
	page, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s got status %d: %s", key, response.StatusCode, page)
	}
	return string(page)
}

func expectMonitor(t *testing.T, c *nodetest.Cluster, key, secret string, want bool) {
	t.Helper()
	page := scrapeAs(t, c, c.Leader(), key, secret)
	for text, shown := range map[string]bool{
		"payroll": want, "\nferry_backlog ": want, "\nferry_dead_letters ": want, "\nferry_topics ": want, "\nferry_timers_pending ": want,
		"\nferry_metrics_hidden 0\n": want, "\nferry_metrics_hidden 1\n": !want,
		"\nferry_has_leader 1\n": true, "\nferry_member_up{": true, "\nferry_corrections_total{": true, "\ngo_info{": true,
	} {
		if strings.Contains(page, text) != shown {
			t.Errorf("%s is shown %q: %t", key, text, !shown)
		}
	}
}

func TestLongSeriesWithNamesNeedTheMonitorRight(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	c.Leader().CreateGroup("payroll", nil)
	for name, user := range map[string]struct {
		grants   []*apipb.Grant
		monitors bool
	}{
		"idle":       {nil, false},
		"team":       {[]*apipb.Grant{grant(apipb.Right_RIGHT_ADMIN, "orders*", "")}, false},
		"reader":     {[]*apipb.Grant{grant(apipb.Right_RIGHT_CONSUME, "*", "*")}, false},
		"prometheus": {[]*apipb.Grant{monitor}, true},
		"root":       {[]*apipb.Grant{grant(apipb.Right_RIGHT_ADMIN, "*", "")}, true},
	} {
		expectMonitor(t, c, name, c.AddUser(name, user.grants...), user.monitors)
	}
}

func TestLongAnUpgradeKeepsWhatStoredUsersMayDo(t *testing.T) {
	t.Parallel()
	level := uint32(2)
	c := nodetest.StartSecured(t, 2, func(_ string, tuning *cluster.Tuning) { tuning.FeatureLevel = level })
	c.Leader().CreateGroup("payroll", nil)
	prometheus, shop, old := c.AddUser("prometheus"), c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "orders", "")), c.AddUser("old")
	change := func(name string, asked *apipb.Grant, revoke bool) error {
		_, err := c.Follower().Admin().ChangeGrant(c.Context(), &apipb.GrantRequest{Name: name, Grant: asked, Revoke: revoke})
		return err
	}
	groupless := grant(apipb.Right_RIGHT_CONSUME, "orders", "")
	if err := change("old", groupless, false); fault.CodeOf(err) != apipb.Code_BAD_REQUEST || !strings.Contains(err.Error(), "--group") {
		t.Errorf("a grant to consume in no named group gave %v", err)
	}
	// The last release put such a grant in the log.
	_, err := c.Leader().Running.Cluster().Propose(c.Context(), &statepb.Command{Kind: &statepb.Command_ChangeUser{ChangeUser: &statepb.ChangeUser{
		Change: &statepb.ChangeUser_Grant{Grant: &apipb.GrantRequest{Name: "old", Grant: groupless}},
	}}})
	must(t, err)
	if err := change("shop", monitor, false); fault.CodeOf(err) != apipb.Code_FAILED_PRECONDITION {
		t.Errorf("before the upgrade, the monitor right gave %v", err)
	}
	expectMonitor(t, c, "prometheus", prometheus, true)
	expectMonitor(t, c, "shop", shop, false)

	level = 0
	for _, n := range c.Nodes {
		n.Stop()
		n.Start()
	}
	c.Eventually(func() error { return change("shop", monitor, false) })
	c.Verify()
	for _, n := range c.Nodes {
		n.Crash()
		n.Start()
	}
	c.Verify()
	expectMonitor(t, c, "prometheus", prometheus, true)
	expectMonitor(t, c, "shop", shop, true)
	expectMonitor(t, c, "old", old, false)
	expectMonitor(t, c, "new", c.AddUser("new"), false)
	consumer := signed(connect(t, c.Leader().Address, c.TLS()), "old", old)
	_, err = consumer.admin().Receive(consumer.context(c.Context()), &apipb.ReceiveRequest{Topic: "orders", Group: "any", MaxMessages: 1, InvisibleMs: 1000})
	must(t, err)
	must(t, change("old", groupless, true))
	must(t, change("prometheus", monitor, true))
	expectMonitor(t, c, "prometheus", prometheus, false)
}

func TestLongAWaitingPollGetsNothingOnceItsGrantIsRevoked(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	conn, wait := connect(t, c.Follower().Address, c.TLS()), nodetest.Timeout/2
	polls := map[string]func(v visitor, name string) (refused bool){
		"ferry": func(v visitor, name string) bool {
			_, err := v.admin().Receive(v.context(c.Context()), &apipb.ReceiveRequest{
				Topic: name, Group: name, ClientId: "me", MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds(), WaitMs: wait.Milliseconds(),
			})
			return status.Code(err) == codes.PermissionDenied
		},
		"rocketmq": func(v visitor, name string) bool {
			stream, err := rmqpb.NewMessagingServiceClient(conn).ReceiveMessage(v.context(c.Context()), &rmqpb.ReceiveMessageRequest{
				Group: &rmqpb.Resource{Name: name}, MessageQueue: &rmqpb.MessageQueue{Topic: &rmqpb.Resource{Name: name}},
				BatchSize: 1, AutoRenew: true, LongPollingTimeout: durationpb.New(wait),
			})
			if err != nil {
				return false
			}
			first, _ := stream.Recv()
			_, err = stream.Recv()
			return first.GetStatus().GetCode() == rmqpb.Code_FORBIDDEN && errors.Is(err, io.EOF)
		},
	}
	for name, poll := range polls {
		c.Leader().CreateGroup(name, &apipb.GroupConfig{MaxAttempts: new(uint32(1))})
		held := grant(apipb.Right_RIGHT_CONSUME, name, name)
		user, refused := signed(conn, name, c.AddUser(name, held)), make(chan bool)
		go func() { refused <- poll(user, name) }()
		c.Eventually(func() error {
			if len(c.Leader().Group(name).ClientIds) == 0 {
				return errors.New("the poll has not arrived")
			}
			return nil
		})
		_, err := c.Leader().Admin().ChangeGrant(c.Context(), &apipb.GrantRequest{Name: name, Grant: held, Revoke: true})
		must(t, err)
		c.Leader().Send(name, nodetest.Messages("secret", 1)...)
		if !<-refused {
			t.Errorf("the poll over %s's API was not refused", name)
		} else if got := c.Leader().Take(name, name, 1, lease); got[0].Attempt != 1 {
			t.Errorf("the refused poll over %s's API spent an attempt", name)
		}
	}
}
