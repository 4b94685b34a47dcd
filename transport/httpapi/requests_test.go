package httpapi_test

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/httpapi"
)

func TestABadRequestIsRefusedWithItsCauseAndChangesNothing(t *testing.T) {
	_, api := start(t)
	for _, test := range []struct{ route, body, words string }{
		{sendOrders, `{"body":"x","dely":"1h"}`, `unknown field "dely"; the fields are body,`},
		{sendOrders, `[{"body":"x"},{"body":"x","delay":5}]`, `message 2: delay: "5" is not a duration`},
		{sendOrders, `[{"body":"x"},7]`, "message 2: this is not an object"},
		{sendOrders, `[[{"body":"x"}]]`, "message 1: this is not an object"},
		{sendOrders, `{"body":"x"}{"body":"y"}`, "not JSON"},
		{sendOrders, `body=x`, "not JSON"},
		{sendOrders, "{\"body\":\"\xff\"}", "body_base64"},
		{sendOrders, `{"body":"x","body":"y"}`, "twice"},
		{sendOrders, `[]`, "no messages"},
		{sendOrders, ``, "the body is missing"},
		{sendOrders + "?delay=1h", `{"body":"x"}`, `unknown query parameter "delay"`},
		{sendOrders + "?transaction=maybe", `{"body":"x"}`, `transaction is "maybe"`},
		{poll, `{"topic":"orders","Wait":"1s"}`, `unknown field "Wait"; this route has topic, count, wait,`},
		{poll, `{"topic":"orders","topic":"b"}`, `"topic" is there twice`},
		{poll, `{"topic":"orders","wait":5}`, `wait has the wrong type; give a string such as "30s"`},
		{poll, `{"topic":"orders","count":1e30}`, `count is "1e30"; give a whole number`},
		{poll, `{"topic":"\ud800"}`, "surrogate"},
		{poll, `null`, "topic is missing"},
		{poll, `[]`, "give an object"},
		{"POST /topics", `{"name":"t","max_bytes":-1}`, `max_bytes: "-1" is not a size`},
		{"POST /groups/g/reset", `{"topic":"orders","to":"latest","client_id":""}`, "client_id: it is empty"},
		{"POST /topics/orders/timers/cancel", `{"key":"k","handle":"h"}`, "not both"},
		{"POST /topics/orders/timers/pause", `{"paused":false}`, `unknown field "paused"`},
		{"PATCH /settings", `{"max-dealy":"1d"}`, `unknown setting "max-dealy"`},
		{"GET /topics?limit=1&limit=2", "", "twice"},
		{"GET /topics?page=a;b", "", "percent-encoded"},
		{"GET /topics?timeout=2h", "", "the limit is 1h"},
		{"GET /topics/%ff", "", "not UTF-8"},
		{"GET /topics/orders/timers?from=today", "", `from: "today" is not a time`},
		{"GET /messages?topic=orders", "", "give id or key"},
	} {
		api.ask(test.route, "%s", test.body).refused(400, "BAD_REQUEST", test.words)
	}
	api.ask(poll, `{"topic":"orders","wait":"100d"}`).refused(400, "ILLEGAL_POLLING_TIME", "the wait")
	api.ask(sendOrders, `[%s{"body":"x"}]`, strings.Repeat(`{"body":"x"},`, limits.ClientBatch)).refused(413, "REQUEST_TOO_LARGE", "10000 messages")
	api.ask("POST /topics//messages", `{"body":"x"}`).refused(404, "NOT_FOUND", "no route")
	if allowed := api.ask("PUT /topics", "").refused(405, "UNSUPPORTED", "GET or POST").header.Get("Allow"); allowed != "GET, POST" {
		t.Errorf("Allow is %q", allowed)
	}
	api.with("Accept", "text/html").ok("GET /topics", "").has("topics.len=0")
}

// raw writes the head of a request, and returns its connection.
func raw(t *testing.T, n *nodetest.Node, path string, length int) net.Conn {
	conn, err := net.Dial("tcp", n.HTTPAddress)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(nodetest.Timeout)))
	_, err = fmt.Fprintf(conn, "POST /v1%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", path, length)
	must(t, err)
	return conn
}

func TestABodyIsBoundedAndCountedBeforeItIsRead(t *testing.T) {
	c, api := start(t)
	n := c.Leader()
	for path, limit := range map[string]int{"/topics/orders/messages": httpapi.MaxSendBytes, "/topics": httpapi.MaxBodyBytes} {
		conn := raw(t, n, path, limit+1)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		if must(t, cmp.Or(response.Body.Close(), conn.Close())); response.StatusCode != 413 {
			t.Errorf("%s: %s", path, response.Status)
		}
	}
	// This client reads nothing until it has written all.
	plain := raw(t, n, "/topics/orders/messages", 2*httpapi.MaxSendBytes)
	_, err := plain.Write(make([]byte, 2*httpapi.MaxSendBytes))
	must(t, err)
	if reply, _ := io.ReadAll(plain); !bytes.Contains(reply, []byte("REQUEST_TOO_LARGE")) {
		t.Errorf("got %q", reply)
	}
	inFlight := func(ok func(bytes float64) bool) {
		t.Helper()
		c.Eventually(func() error {
			if bytes := n.Metric("ferry_memory_in_flight_bytes"); !ok(bytes) {
				return fmt.Errorf("%v bytes are in flight", bytes)
			}
			return nil
		})
	}
	stalled := raw(t, n, "/topics/orders/messages", 1<<20)
	inFlight(func(bytes float64) bool { return bytes >= 1<<20 })
	must(t, stalled.Close())

	// A reader that is only an io.Reader is sent in chunks, with no length.
	chunked := func(route, body string) answer {
		return api.do(api.request(t.Context(), route, io.MultiReader(strings.NewReader(body))))
	}
	body := strings.Repeat("x", 300<<10)
	chunked(sendOrders, `{"body":"`+body+`"}`).has("offset=0")
	api.ok(poll, `{"topic":"orders"}`).has("messages.0.body=" + body)
	chunked("POST /topics", `{"name":"`+body+`"}`).refused(413, "REQUEST_TOO_LARGE", "262144")
	inFlight(func(bytes float64) bool { return bytes == 0 })
}

func awaitConsumer(c *nodetest.Cluster, api caller, id string) {
	c.Eventually(func() error {
		if group := api.ask("GET /groups/billing", ""); !strings.Contains(group.text, id) {
			return errors.New(group.text)
		}
		return nil
	})
}

func TestAClientThatHangsUpCostsNoMessageAndNoAttempt(t *testing.T) {
	c, api := start(t)
	n := c.Leader()
	startPoll := func(id string) net.Conn {
		body := `{"topic":"orders","wait":"1m","invisible":"1h","count":9,"client_id":"` + id + `"}`
		conn := raw(t, n, "/groups/billing/receive", len(body))
		_, err := io.WriteString(conn, body)
		must(t, err)
		return conn
	}
	waiting := startPoll("waiting")
	awaitConsumer(c, api, "waiting")
	must(t, waiting.Close())
	c.AwaitMetric("ferry_memory_in_flight_bytes", 0)

	// The reply is larger than the sockets hold, so the node sees that it was not read.
	n.Send("orders", &apipb.Message{Id: "large", Body: make([]byte, 3<<20)})
	reading := startPoll("reading")
	_, err := io.ReadFull(reading, make([]byte, 1))
	must(t, cmp.Or(err, reading.Close()))
	if got := n.Take("orders", "billing", 1, time.Hour)[0]; got.Attempt != 1 {
		t.Errorf("the attempt is %d", got.Attempt)
	}
}

func TestAStoppingNodeAnswersItsPolls(t *testing.T) {
	c, api := start(t)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(func() {
		awaitConsumer(c, api, "waiting")
		c.Nodes[0].Stop()
	})
	if refusal := api.ask(poll, `{"topic":"orders","wait":"1m","client_id":"waiting"}`).refused(503, "UNAVAILABLE", "stopping"); refusal.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
}

func TestAnotherSiteCanCallNoRoute(t *testing.T) {
	c, api := start(t)
	routes := 0
	for path, operations := range api.ok("GET /openapi.json", "").value.(map[string]any)["paths"].(map[string]any) {
		for method := range operations.(map[string]any) {
			routes++
			route := strings.ToUpper(method) + " " + strings.TrimPrefix(path, "/v1")
			for _, header := range [][2]string{{"Origin", "http://other.example"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
				api.with(header[0], header[1]).ask(route, "").refused(403, "FORBIDDEN", "another site")
			}
			api.with("Host", "rebound.example").with("Origin", "http://rebound.example").ask(route, "").refused(403, "FORBIDDEN", "--console-hosts")
		}
	}
	if routes == 0 {
		t.Fatal("the document has no routes")
	}
	api.with("Origin", "http://other.example").ask("OPTIONS /topics", "").refused(403, "FORBIDDEN", "another site")
	api.with("Origin", "http://"+c.Leader().HTTPAddress).ok(sendOrders, `{"body":"x"}`)
	api.with("Host", "LOCALHOST.:80").with("Sec-Fetch-Site", "same-origin").ok("GET /topics", "").has("topics.len=1")
	if len(c.Logged("call=send")) != 1 {
		t.Error("a change that a page made is not in the log")
	}
}

func TestASessionEndsWithASignOutOrANewSecret(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	api := callerOf(t, c, c.Leader())
	root := api.as("root", c.AddUser("root", &apipb.Grant{Right: apipb.Right_RIGHT_ADMIN, Topics: "*"}))
	challenge := func(a answer, words, scheme string) {
		t.Helper()
		if got := a.refused(401, "UNAUTHENTICATED", words).header.Get("WWW-Authenticate"); !strings.HasPrefix(got, scheme) {
			t.Errorf("the challenge is %q, want %s", got, scheme)
		}
	}
	challenge(api.ask("GET /topics", ""), "curl -u", "Basic")
	challenge(api.with("Origin", strings.TrimSuffix(api.base, "/v1")).ask("POST /session", `{"key":"root","secret":"wrong"}`), "wrong", "Bearer")

	secret := root.ok("POST /users", `{"name":"shop"}`).at("secret")
	signIn := func() caller {
		return api.with("Authorization", "Bearer "+api.ok("POST /session", `{"key":"shop","secret":%q}`, secret).at("token"))
	}
	first, second := signIn(), signIn()
	first.ok("GET /session", "").has("secured=true", "user=shop")
	root.ok("POST /users/shop/grant", `{"right":"send","topics":"ord*"}`).has("grants.0.right=send")
	first.with("Idempotency-Key", "k").ok(sendOrders, `{"body":"x"}`).has("duplicate=false")
	root.with("Idempotency-Key", "k").ok(sendOrders, `{"body":"x"}`).has("duplicate=false")
	root.ok("POST /users/shop/revoke", `{"right":"send","topics":"ord*"}`).has("grants.len=0")
	first.ask(sendOrders, `{"body":"x"}`).refused(403, "FORBIDDEN", "no send grant")

	first.ok("DELETE /session", "")
	challenge(first.ask("GET /topics", ""), "sign in", "Bearer")
	second.ok("GET /topics", "")
	root.ok("POST /users/shop/rotate", "")
	challenge(second.ask("GET /topics", ""), "sign in", "Bearer")
	root.ok("DELETE /users/shop", "")
	root.ok("GET /users", "").has("users.len=1", "users.0.secret=<nil>")
}

func TestAnIdempotencyKeyTakesOnlyTheSameRequestAgain(t *testing.T) {
	_, api := start(t)
	const a, b, own = `{"body":"a"}`, `{"body":"b"}`, `{"body":"c","id":"own"}`
	list := func(messages ...string) string { return "[" + strings.Join(messages, ",") + "]" }
	for first, others := range map[string][]string{
		a:            {list(a, b), list(a, own), b},
		list(a, b):   {a, list(a), list(b, a), list(a, b, b)},
		list(own, a): {a, list(a, own), list(`{"body":"c","id":"other"}`, a), list(own, a, b)},
	} {
		once := api.with("Idempotency-Key", first)
		once.ok(sendOrders, "%s", first)
		for _, other := range others {
			once.ask(sendOrders, "%s", other).refused(409, "ALREADY_EXISTS", "Idempotency-Key")
		}
		if again := once.ok(sendOrders, "%s", first); strings.Contains(again.text, `"duplicate":false`) {
			t.Errorf("the repeat got %s", again.text)
		}
	}
	api.ok("GET /topics/orders", "").has("messages=5")

	// A message's own id means the same in any list.
	api.with("Idempotency-Key", "new").ok(sendOrders, "%s", list(b, own)).has("0.duplicate=false", "1.duplicate=true")
	api.with("Idempotency-Key", "newer").ask(sendOrders, "%s", list(b, `{"body":"d","id":"own"}`)).refused(409, "ALREADY_EXISTS", `the id "own"`)
}

func TestARepeatedTimerGetsTheFirstReceiptAndReplacesNothing(t *testing.T) {
	_, api := start(t)
	const timer = `{"body":"a","key":"k","delay":"1h","replace":true}`
	once := api.with("Idempotency-Key", "k")
	api.ok(sendOrders, timer)
	first := once.ok(sendOrders, timer).has("replaced=1")
	later := api.ok(sendOrders, timer).has("replaced=1")
	once.ok(sendOrders, timer).has("duplicate=true", "replaced=1", "due="+first.at("due"), "handle="+first.at("handle"))
	api.ok("GET /topics/orders/timers", "").has("timers.len=1", "timers.0.message_id="+later.at("message_id"))
}

func TestAnIdempotencyKeyHoldsOnEveryNodeAndAcrossAFailover(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	const list = `[{"body":"a"},{"body":"a"},{"body":"b","delay":"1h"}]`
	leader := c.Leader()
	first := callerOf(t, c, c.Follower()).with("Idempotency-Key", "k").ok(sendOrders, list).has("0.duplicate=false", "1.duplicate=false")
	leader.Crash()
	for _, n := range c.Reachable() {
		api := callerOf(t, c, n).with("Idempotency-Key", "k")
		api.ok(sendOrders, list).has("0.duplicate=true", "1.offset=1", "2.handle="+first.at("2.handle"), "2.due="+first.at("2.due"))
		api.ask(sendOrders, `[{"body":"a"},{"body":"other"}]`).refused(409, "ALREADY_EXISTS", `Idempotency-Key "k"`)
		api.ok("POST /topics/"+n.Name+"/messages", list).has("0.duplicate=false")
		api.with("Idempotency-Key", "").ask(sendOrders, list).refused(400, "BAD_REQUEST", "use 1 to 255")
	}
	api := callerOf(t, c, c.Follower())
	api.ok("GET /topics/orders", "").has("messages=2", "timers_pending=1")
	api.ok(sendOrders, `{"body":"a"}`).has("offset=2")
	api.ok(sendOrders, `{"body":"a"}`).has("offset=3")
	api.ok(poll, `{"topic":"orders","count":9}`).has("messages.len=4")

	c.Leader().Crash()
	api.ask("GET /topics?timeout=200ms", "").refused(503, "UNAVAILABLE", "")
	api.ok("GET /cluster", "").has("nodes.len=3")
}
