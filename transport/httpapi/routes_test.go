package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	sendOrders = "POST /topics/orders/messages"
	poll       = "POST /groups/billing/receive"
)

func TestTimersAreSentMovedCancelledAndReceived(t *testing.T) {
	c, api := start(t)
	sent := api.ok(sendOrders, `[{"body":"a","key":"a","delay":"30m"}, {"body":"b","key":"b","delay":"1 hour"}, {"body":"c","key":"c","delay":"2h"}]`).has("len=3", "0.offset=<nil>")
	api.ok(sendOrders, `{"body":"c2","key":"c","delay":"3h","replace":true}`).has("replaced=1", "duplicate=false")
	api.ok("POST /topics/orders/timers/cancel", `{"handle":%q}`, sent.at("0.handle")).has("cancelled=1", "repeat=false", "message_id="+sent.at("0.message_id"))
	api.ask("POST /topics/orders/timers/cancel", `{"key":"none"}`).refused(404, "NOT_PENDING", "no pending timer")
	first := api.ok("GET /topics/orders/timers?limit=1", "").has("timers.len=1", "timers.0.keys.0=b")
	api.ok("GET /topics/orders/timers?page="+url.QueryEscape(first.at("next_page")), "").has("timers.len=1", "timers.0.keys.0=c", "next_page=")
	api.ok("GET /topics/orders/timers?to="+sent.at("1.due"), "").has("timers.len=1")

	api.ok("POST /topics/orders/timers/pause", "").has("timers_paused=true")
	api.ok("POST /topics/orders/timers/reschedule", `{"key":"b","delay":"0s"}`).has("moved=1")
	api.ok(poll, `{"topic":"orders","wait":"0s"}`).has("messages.len=0")
	api.ok("POST /topics/orders/timers/resume", "").has("timers_paused=false")
	got := api.ok(poll, `{"topic":"orders","wait":"1m","count":10,"invisible":"1h"}`).has("messages.len=1", "messages.0.body=b", "messages.0.attempt=1")
	api.ok("POST /groups/billing/ack", `{"topic":"orders","handles":[%q,"x"]}`, got.at("messages.0.handle")).
		has("results.0.acked=true", "results.0.error=<nil>", "results.1.acked=false", "results.1.error.code=INVALID_HANDLE")
	if backlog := c.Leader().Group("billing").Backlog; backlog != 0 {
		t.Errorf("the backlog is %d", backlog)
	}
}

func TestBodiesAndNamesComeBackAsTheyWent(t *testing.T) {
	c, api := start(t)
	const topic, group = "/topics/prod.eu%25orders%7C1", "/groups/prod.eu%25billing"
	api.ok("POST "+topic+"/messages", "\ufeff"+`[{"body":{"n": 12345678901234567890.10}, "key": 98765432109876543210}, {"body_base64":"/wA="}, {"body":" <é😀\u0000\n"}]`)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, "ééé")
	must(t, packer.Close())
	c.Leader().Send("prod.eu%orders|1", &apipb.Message{Id: "z", Body: packed.Bytes(), Gzip: true})
	api.ok("POST "+group+"/receive", `{"topic":"prod.eu%%orders|1","count":9}`).has("messages.0.topic=prod.eu%orders|1",
		`messages.0.body={"n": 12345678901234567890.10}`, "messages.0.keys.0=98765432109876543210", "messages.0.flag=<nil>",
		"messages.1.body_base64=/wA=", "messages.1.body=<nil>", "messages.2.body= <é😀\x00\n", "messages.3.body=ééé")
	api.ok("GET /messages?id=z&max_body=3", "").has("messages.0.body=é", "messages.0.body_cut=true", "messages.0.gzip=true", fmt.Sprint("messages.0.body_bytes=", packed.Len()))
	api.ok("PATCH "+topic, `{"max_bytes":9007199254740993}`).has("max_bytes=9007199254740993")
}

func TestAKeyKeepsItsSpaces(t *testing.T) {
	_, api := start(t)
	api.ok(sendOrders, `[{"body":"a","key":"Ann ","delay":" 1h ","id":" 1"}, {"body":"b","key":"Ann","delay":"1h"}]`).has("0.message_id= 1")
	api.ok("POST /topics/orders/timers/cancel", `{"key":"Ann"}`).has("cancelled=1")
	api.ok(sendOrders, `{"body":"c","keys":["x","Ann "],"replace_key":"Ann ","delay":"1h"}`).has("replaced=1")
	api.ok("POST /topics/orders/timers/cancel", `{"key":"Ann "}`).has("cancelled=1")
}

func TestALeaseIsExtendedReleasedRejectedAndRedriven(t *testing.T) {
	c, api := start(t)
	id := api.ok(sendOrders, `{"body":"a","key":"k"}`).at("message_id")
	take := func(attempt string) string {
		t.Helper()
		return api.ok(poll, `{"topic":"orders","wait":"1m","invisible":"1h"}`).has("messages.0.attempt=" + attempt).at("messages.0.handle")
	}
	handle := take("1")
	api.ok("POST /groups/billing/extend", `{"topic":"orders","handle":%q,"invisible":"10h"}`, handle)
	if until, err := time.Parse(time.RFC3339, api.ok("GET /messages?id="+id, "").at("messages.0.groups.0.next_visible")); err != nil || until.Sub(c.Now()) < 9*time.Hour {
		t.Errorf("the lease runs until %v: %v", until, err)
	}
	api.ok("POST /groups/billing/release", `{"topic":"orders","handle":%q,"suspend":true}`, handle)
	api.ok("POST /groups/billing/release", `{"topic":"orders","handle":%q}`, take("1"))
	api.ok("POST /groups/billing/reject", `{"topic":"orders","handle":%q}`, take("2"))
	other := api.ok(sendOrders, `{"body":"b"}`).at("message_id")
	api.ok("POST /groups/billing/skip", `{"message_id":%q}`, other).has("topic=orders", "repeat=false")

	page := api.ok("GET /groups/billing/dead-letters?limit=1", "").has("dead_letters.0.message_id="+id, "dead_letters.0.origin_topic=orders")
	api.ok("GET /groups/billing/dead-letters?page="+page.at("next_page"), "").has("dead_letters.len=1", "dead_letters.0.body=b", "next_page=")
	api.ask("POST /groups/billing/dead-letters/purge", `{"ids":[]}`).refused(400, "BAD_REQUEST", `"all": true`)
	api.ask("POST /groups/billing/dead-letters/purge", `{"end_offset":9}`).refused(400, "BAD_REQUEST", `"all": true`)
	api.ask("POST /groups/billing/dead-letters/purge", `{"offsets":[],"topic":"orders"}`).refused(400, "BAD_REQUEST", "is empty")
	api.ask("POST /groups/billing/dead-letters/purge", `{"key":" "}`).refused(400, "BAD_REQUEST", "is blank")
	for _, unset := range []string{`"offsets":[null]`, `"ids":null`, `"key":null`, `"to":null`} {
		api.ask("POST /groups/billing/dead-letters/purge", `{"topic":"orders",%s}`, unset).refused(400, "BAD_REQUEST", "is null")
	}
	api.ask("POST /groups/billing/forget", `{"topic":"orders","client_id":null}`).refused(400, "BAD_REQUEST", "client_id is null")
	api.ok("POST /groups/billing/dead-letters/purge", `{"all":true,"end_offset":0}`).has("taken_ids.len=0")
	api.ok("GET /groups/billing/dead-letters?key=k%20&offset=0&offset=1", "").has("dead_letters.len=1", "dead_letters.0.body=a")
	api.ok("GET /groups/billing/dead-letters/count?topic=orders", "").has("count=2", "end_offset=2", "next_page=")
	api.ok("GET /groups/billing/dead-letters/export?text=b", "").has("messages.len=1", "messages.0.body=b", "messages.0.dead_letter.message_id="+other)
	api.ok("POST /groups/billing/dead-letters/redrive", `{"ids":[%q]}`, id).has("taken_ids.len=1", "taken_ids.0="+id)
	found := api.ok("GET /messages?key=k%20", "").has("messages.len=1", "messages.0.groups.0.state=ready", "next_page=", "memory_ms=3600000")
	for i, event := range []string{"suspended", "nacked", "rejected", "dead_lettered", "redriven"} {
		found.has(fmt.Sprintf("messages.0.groups.0.history.%d.event=%s", i, event))
	}
	for _, repeat := range []string{"repeat=false", "repeat=true"} {
		api.ok("POST /groups/billing/skip", `{"message_id":%q,"topic":"orders","topic_offset":%s}`, id, found.at("messages.0.groups.0.topic_offset")).has(repeat)
	}
	api.ok("POST /groups/billing/dead-letters/purge", `{"all":true}`).has("taken_ids.len=2", "next_page=")
	api.ok("GET /messages?id="+id, "").has("messages.len=1", "messages.0.groups.0.state=deleted")
}

func TestASearchListsEachMessageOnceAcrossPages(t *testing.T) {
	_, api := start(t)
	send := func(count int) answer {
		return api.ok(sendOrders, `[%s{"body":"x","key":"k"}]`, strings.Repeat(`{"body":"x","key":"k"},`, count-1))
	}
	// More than a page lies between this message's redriven copy and its original.
	send(limits.Batch)
	split := send(1).at("0.message_id")
	send(limits.Batch)
	api.ok("POST /groups", `{"name":"billing","topics":["orders"]}`)
	api.ok("POST /groups/billing/skip", `{"message_id":%q}`, split)
	api.ok("POST /groups/billing/dead-letters/redrive", `{"all":true}`)

	states, pages := map[string]string{}, 0
	for next := ""; pages == 0 || next != ""; pages++ {
		page := api.ok("GET /messages?topic=orders&key=k&page="+url.QueryEscape(next), "")
		for i := 0; fmt.Sprint(i) != page.at("messages.len"); i++ {
			id := page.at(fmt.Sprintf("messages.%d.message_id", i))
			if _, listed := states[id]; listed {
				t.Errorf("%s is listed twice", id)
			}
			states[id] = page.at(fmt.Sprintf("messages.%d.groups.0.state", i))
		}
		next = page.at("next_page")
	}
	if len(states) != 2*limits.Batch+1 || pages != 3 || states[split] != "ready" {
		t.Errorf("%d pages have %d messages, and the redriven one is %q", pages, len(states), states[split])
	}
}

func TestFiltersOrderBroadcastLiteTopicsAndTransactions(t *testing.T) {
	_, api := start(t)
	api.ok(sendOrders, `[{"body":"a","tag":"x","message_group":"m"}, {"body":"b","message_group":"m","properties":{"n":"2"}}]`)
	for group, want := range map[string][]string{
		`"tag":"x"`: {"messages.len=1", "messages.0.body=a"}, `"sql":"n > 1"`: {"messages.len=1", "messages.0.body=b"},
		`"in_order":false`: {"messages.len=1"}, `"in_order":true`: {"messages.len=2"},
	} {
		api.ok(fmt.Sprintf("POST /groups/g%x/receive", group), `{"topic":"orders","count":5,%s}`, group).has(want...)
	}

	api.ok("POST /groups", `{"name":"caches","broadcast":true}`)
	api.ask("POST /groups/caches/receive", `{"topic":"orders"}`).refused(400, "BAD_REQUEST", "client_id")
	api.ok("POST /groups/caches/receive", `{"topic":"orders","client_id":"one","wait":"0s"}`).has("messages.len=0")
	api.ok("GET /groups/caches", "").has("places.0.client_id=one")
	api.ok("POST /groups/caches/forget", `{"client_id":"one"}`)
	api.ok("GET /groups/caches", "").has("places.len=0")

	api.ok("POST /topics/chats/messages", `[{"body":"no","lite_topic":"a"}, {"body":"yes","lite_topic":"b"}]`)
	api.ok("POST /groups/agents/subscribe", `{"topic":"chats","client_id":"me","lite_topics":["b"]}`)
	api.ok("POST /groups/agents/receive", `{"topic":"chats","client_id":"me","lite":true,"count":5}`).has("messages.len=1", "messages.0.body=yes")
	api.ok("POST /groups/agents/unsubscribe", `{"topic":"chats","client_id":"me","lite_topics":["b"]}`)
	api.ok("DELETE /topics/chats/lite-topics/a", "")
	api.ok("GET /topics/chats/lite-topics", "").has("lite_topics.len=1", "lite_topics.0.name=b", "lite_topics.0.subscribers=0")

	halves := api.ok("POST /topics/payments/messages?transaction=true", `[{"body":"a"},{"body":"b"}]`)
	api.ok("GET /transactions?topic=payments", "").has("transactions.len=2")
	api.ok("POST /transactions/rollback", `{"id":%q}`, halves.at("0.message_id")).has("state=rolled_back")
	api.ok("POST /transactions/commit", `{"id":%q}`, halves.at("1.transaction_id")).has("state=committed", "repeat=false")
	api.ok(poll, `{"topic":"payments","count":5}`).has("messages.len=1", "messages.0.body=b")
}

func TestSchedulesAreManaged(t *testing.T) {
	c, api := start(t)
	api.ok("POST /schedules", `{"name":"nightly","topic":"orders","cron":"0 3 * * *","zone":"Europe/Berlin","body":{"a":1},"key":"k","tag":"t","paused":true}`).
		has("next.len=5", `body={"a":1}`, "keys.0=k", "paused=true")
	api.ok("PATCH /schedules/nightly", `{"every":"1d","keys":[],"body_base64":"/w=="}`).has("cron=<nil>", "every_ms=86400000", "keys.len=0", "tag=t", "body_base64=/w==")
	api.ok("POST /schedules/nightly/resume", "").has("paused=false")
	api.ok("POST /schedules/nightly/pause", "").has("paused=true")
	api.ask("PATCH /schedules/nightly", `{"cron":"0 0 30 2 *"}`).refused(400, "BAD_REQUEST", "never")
	for _, name := range []string{".", ".."} {
		api.ask("POST /schedules", `{"name":%q,"topic":"orders","every":"1d","body":"x"}`, name).refused(400, "BAD_REQUEST", "URL")
	}
	once := api.with("Idempotency-Key", "k")
	once.ok("POST /schedules/nightly/trigger", "").has("duplicate=false")
	once.ok("POST /schedules/nightly/trigger", "").has("duplicate=true")
	if stored := c.Leader().Topic("orders").NextOffset; stored != 1 {
		t.Errorf("%d messages were stored", stored)
	}
	api.ok("GET /schedules?prefix=night", "").has("schedules.len=1")
	api.ok("DELETE /schedules/nightly", "")
	api.ask("GET /schedules/nightly", "").refused(404, "NOT_FOUND", "nightly")
}

func TestTheCatalogAndTheClusterAreManaged(t *testing.T) {
	c, api := start(t)
	if created := api.ok("POST /topics", `{"name":"a","type":"delay","retention":"7d","max_bytes":"1KiB"}`).has("type=delay", "retention_ms=604800000", "max_bytes=1024"); created.status != 201 {
		t.Errorf("the status is %d", created.status)
	}
	api.ask("POST /topics", `{"name":"a"}`).refused(409, "ALREADY_EXISTS", `"a"`)
	api.ok("PATCH /topics/a", `{"retention":"forever"}`).has("type=delay", "retention_ms=0")
	api.ok(sendOrders, `{"body":"x"}`)
	api.ok("GET /topics?limit=1", "").has("topics.len=1", "next_page=a")
	api.ok("GET /topics?limit=1&page=a", "").has("topics.0.name=orders", "next_page=")
	api.ok("DELETE /topics/a", "")
	api.ask("GET /topics/a", "").refused(404, "TOPIC_NOT_FOUND", `"a"`)

	api.ok("POST /groups", `{"name":"billing","topics":["orders"],"backoff":["1s","1m"]}`).has("backoff_ms.1=60000")
	api.ok("PATCH /groups/billing", `{"max_attempts":3}`).has("max_attempts=3", "backoff_ms.len=2")
	api.ok("GET /topics/orders", "").has("readers.0.group=billing", "readers.0.backlog=1")
	api.ok("POST /groups/billing/reset", `{"topic":"orders","to":"latest"}`).has("backlog=0")
	api.ok("POST /groups/billing/reset", `{"topic":"orders","to":"earliest"}`).has("backlog=1")
	api.ok("POST /groups/billing/forget", `{"topic":"orders"}`)
	api.ok("GET /groups", "").has("groups.0.backlog=0")
	api.ok("DELETE /groups/billing", "")
	api.ok("GET /groups", "").has("groups.len=0")

	api.ok("PATCH /settings", `{"auto-create":false,"max_delay":"30d"}`)
	api.ok("GET /settings", "").has("auto-create=false", "max-delay=30d")
	api.ok("GET /cluster", "").has("leader=n1", "nodes.0.role=leader")
	api.ok("GET /cluster/nodes/n1/can-stop", "").has("name=n1")
	api.ok("POST /cluster/verify", "").has("ok=true")
	taken, err := archive.NewReader(strings.NewReader(api.ok("POST /backup", "").text))
	must(t, err)
	must(t, backup.Check(taken))
	if refused := c.Leader().Metric("ferry_calls_total", "TOPIC_NOT_FOUND"); refused != 1 {
		t.Errorf("%v calls were counted as TOPIC_NOT_FOUND", refused)
	}
	if len(c.Logged("call=delete-topic")) != 1 || c.Logged("call=send") != nil {
		t.Errorf("the log must have the changes of an administrator, and no sends: %q", c.Logged("carried out"))
	}
}
