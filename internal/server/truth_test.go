package server_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func TestANewLeaderDoesNotDenyAGroupsConsumers(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 2)
	n := c.Leader()
	n.Send("orders", nodetest.Messages("o", 5)...)
	poll := func(group, id string) []*apipb.Delivery {
		return n.Receive(&apipb.ReceiveRequest{Topic: "orders", Group: group, ClientId: id, MaxMessages: 1, InvisibleMs: time.Hour.Milliseconds()})
	}
	expect := func(name string, unheard apipb.Unheard, ids ...string) {
		t.Helper()
		if group := n.Group(name); group.Unheard != unheard || !slices.Equal(group.ClientIds, ids) {
			t.Errorf("%s has the consumers %q and %v, want %q and %v", name, group.ClientIds, group.Unheard, ids, unheard)
		}
	}
	poll("billing", "busy")
	n.Ack("resting", poll("resting", "between-polls")...)
	c.Advance(time.Second)
	c.Elect(c.Follower())
	expect("billing", apipb.Unheard_UNHEARD_NEW_LEADER, "busy")
	expect("resting", apipb.Unheard_UNHEARD_NEW_LEADER)

	// A consumer with no id has no session, like one whose session has timed out.
	held := poll("later", "")
	expect("later", apipb.Unheard_UNHEARD_BUSY)
	n.Ack("later", held...)
	expect("later", apipb.Unheard_UNHEARD_UNSPECIFIED)
}

func liteRows(list *apipb.LiteTopicList) string {
	var rows []string
	for _, lite := range list.GetLiteTopics() {
		rows = append(rows, strings.Join(strings.Fields(fmt.Sprintln(views.NewLiteTopic(lite).Cells()...)), " "))
	}
	return strings.Join(rows, "; ")
}

func TestALiteTopicsBacklogIsThatOfTheGroupsThatTheCallerSees(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n := c.Leader()
	conn := connect(t, n.Address, c.TLS())
	users := map[string]visitor{
		"root":   signed(conn, "root", c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", ""))),
		"sender": signed(conn, "sender", c.AddUser("sender", grant(apipb.Right_RIGHT_SEND, "chats", ""))),
		"fast":   signed(conn, "fast", c.AddUser("fast", grant(apipb.Right_RIGHT_CONSUME, "chats", "fast"))),
	}
	expect := func(user, want string) {
		t.Helper()
		list, err := users[user].admin().ListLiteTopics(users[user].context(c.Context()), &apipb.LiteTopicsRequest{Topic: "chats"})
		if must(t, err); liteRows(list) != want {
			t.Errorf("%s is told %q, want %q", user, liteRows(list), want)
		}
	}
	n.Send("chats", &apipb.Message{Id: "1", LiteTopic: "room", Body: []byte("x")}, &apipb.Message{Id: "2", LiteTopic: "room", Body: []byte("x")})
	expect("sender", "room 2 0 2")
	for range 2 {
		n.Ack("fast", n.Take("chats", "fast", 1, time.Hour)...)
	}
	expect("root", "room 0 0 2")
	n.Ack("slow", n.Take("chats", "slow", 1, time.Hour)...)
	expect("root", "room 1 0 2")
	expect("fast", "room 0 0 2")
	expect("sender", "room hidden 0 2")

	for _, group := range []string{"a", "z"} {
		_, err := n.Admin().SyncLite(c.Context(), &apipb.SyncLiteRequest{Topic: "chats", Group: group, ClientId: "c", LiteTopics: []string{"room", "unsent"}})
		must(t, err)
	}
	expect("root", "room a 2 1 2; room z 2 1 2; unsent a 0 1 0; unsent z 0 1 0")
	expect("sender", "room (hidden by your grants) hidden hidden hidden 2")
}

func TestLiteTopicsAndTransactionsAreFoundByAPartOfAName(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	n := c.Follower()
	shop := signed(connect(t, n.Address, c.TLS()), "shop", c.AddUser("shop", grant(apipb.Right_RIGHT_SEND, "shop-*", "")))
	ctx := shop.context(c.Context())
	for _, name := range []string{"svc-1", "svc-263", "Web-2630", "x"} {
		n.Send("shop-chats", &apipb.Message{Id: name, LiteTopic: name, Body: []byte("x")})
	}
	for _, topic := range []string{"shop-orders", "secret-orders", "shop-refunds"} {
		_, err := n.Admin().Send(c.Context(), &apipb.SendRequest{Topic: topic, ClientId: "till-" + topic[:2], Messages: []*apipb.Message{{Id: "ID" + topic[5:7], Transactional: true, Body: []byte("x")}}})
		must(t, err)
	}
	for part, want := range map[string]string{" 263 ": "Web-2630 svc-263", "web": "Web-2630", "no such": ""} {
		var got []string
		for request, more := (&apipb.LiteTopicsRequest{Topic: "shop-chats", Match: part, Limit: 1}), true; more; more = request.Page != "" {
			list, err := shop.admin().ListLiteTopics(ctx, request)
			must(t, err)
			got, request.Page = append(got, views.Each(list.LiteTopics, (*apipb.LiteTopic).GetName)...), list.NextPage
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q finds the lite topics %q, want %q", part, got, want)
		}
	}
	for part, want := range map[string]string{"ORDER ": "shop-orders", "idre": "shop-refunds", "till-sh": "shop-orders…", "secret": "", "no such": ""} {
		list, err := shop.admin().ListTransactions(ctx, &apipb.TransactionsRequest{Match: part, Limit: 1})
		must(t, err)
		got := strings.Join(views.Each(list.Transactions, (*apipb.Transaction).GetTopic), " ")
		if list.NextPage != "" {
			got += "…"
		}
		if got != want || !list.PartlyHidden {
			t.Errorf("%q finds the transactions %q, want %q; hidden is %t", part, got, want, list.PartlyHidden)
		}
	}
}

func TestLongASecuredNodeWithNoLeaderSaysSoOnce(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 2)
	n := c.Follower()
	user := signed(connect(t, n.Address, c.TLS()), "root", c.AddUser("root", grant(apipb.Right_RIGHT_ADMIN, "*", "")))
	c.Leader().Crash()
	c.Eventually(func() error {
		// The wait spans more than one check of the users.
		ctx, cancel := context.WithTimeout(user.context(c.Context()), 2500*time.Millisecond)
		defer cancel()
		_, err := user.admin().ListTopics(ctx, &apipb.Page{})
		switch said := strings.Count(fmt.Sprint(err), "no leader took the call"); {
		case said == 0:
			return fmt.Errorf("the call got %w", err)
		case said > 1:
			t.Errorf("the error is nested in itself: %v", err)
		}
		return nil
	})
}
