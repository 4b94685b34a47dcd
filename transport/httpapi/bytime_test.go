package httpapi_test

import (
	"net/url"
	"testing"
)

func TestTimersAreCountedInBuckets(t *testing.T) {
	_, api := start(t)
	const count = "GET /topics/orders/timers/count"
	api.ok(sendOrders, `[{"body":"a","at":"2031-01-01T00:10:00Z"}, {"body":"b","at":"2031-01-01T00:30:00Z"}, {"body":"c","at":"2031-01-01T01:29:59.999Z"}]`)
	api.ok(count, "").has("count=3", "buckets.len=0", "last_due=2031-01-01T01:29:59.999Z")
	api.ok(count+"?from=2031-01-01T00:10:00.001Z&step=1h&align=2000-01-01T00:30:00Z", "").has(
		"count=2", "buckets.len=2", "buckets.0.from=2031-01-01T00:10:00.001Z", "buckets.0.count=0", "buckets.1.from=2031-01-01T00:30:00.000Z", "buckets.1.count=2")
	api.ask(count+"?step=1ms", "").refused(400, "BAD_REQUEST", "the limit is 1000")
	api.ask(count+"?align=2031-01-01T00:00:00Z", "").refused(400, "BAD_REQUEST", "step")
	api.ask(count+"?to="+url.QueryEscape("2031-11-02 01:30 America/New_York"), "").refused(400, "BAD_REQUEST", "comes twice in America/New_York")
	api.ask("POST /topics/orders/timers/reschedule", `{"key":"k","at":"2031-03-09 02:30 America/New_York"}`).refused(400, "BAD_REQUEST", "skip in America/New_York")
}

func TestATopicIsBrowsedBothWays(t *testing.T) {
	_, api := start(t)
	const list = "GET /topics/orders/messages?"
	api.ok(sendOrders, `[{"body":"first"}, {"body":"second"}, {"body":"third","lite_topic":"chat"}]`)
	newest := api.ok(list+"newest_first=true&limit=2&max_body=3", "").has("messages.len=2", "messages.0.body=thi", "messages.0.body_cut=true", "previous_page=")
	oldest := api.ok(list+"newest_first=true&limit=2&page="+newest.at("next_page"), "").has("messages.len=1", "messages.0.body=first", "next_page=")
	api.ok(list+"newest_first=true&limit=1&page="+oldest.at("previous_page"), "").has("messages.0.body=second")
	api.ok(list+"offset=0", "").has("messages.len=1", "messages.0.body=first")
	api.ok(list+"offset=0&lite_topic=chat", "").has("messages.len=1", "messages.0.body=third")
	api.ok(list+"offset=3", "").has("messages.len=0")
	api.ask(list+"page=1.2", "").refused(400, "BAD_REQUEST", "next_page")
	api.ask(list+"from=2031-01-02T00:00:00Z&to=2031-01-01T00:00:00Z", "").refused(400, "BAD_REQUEST", "swap them")
	api.ok(poll, `{"topic":"orders"}`).has("messages.0.body=first", "messages.0.attempt=1")
}
