package httpapi_test

import "testing"

func TestShardsAreAddedChosenAndNamed(t *testing.T) {
	_, api := start(t)
	api.ok("GET /shards", "").has("shards.len=1", "shards.0.id=0")
	api.ask("POST /topics", `{"name":"orders","shards":2}`).refused(409, "FAILED_PRECONDITION", "ferry shard add")
	for range 2 {
		api.with("Idempotency-Key", "grow").ok("POST /shards", "").has("id=1", "replicas=[n1]")
	}
	api.ok("POST /shards/rebalance", "{}").has("shards.len=2")
	api.ask("POST /shards/2/move", `{"from":"n1","to":"n1"}`).refused(404, "NOT_FOUND", "no shard 2")

	api.ok("POST /topics", `{"name":"pinned","shard":1}`).has("shards=[1]")
	api.ok("POST /topics", `{"name":"orders","shards":2}`).has("shards=[0 1]")
	api.ask("PATCH /topics/orders", `{"shards":1}`).refused(409, "FAILED_PRECONDITION", "never change")

	// The hash that places a message group is a stored format, so these two stay apart.
	const first, second = `{"body":"0","message_group":"b"}`, `{"body":"1","message_group":"a"}`
	api.ask(sendOrders, "[%s,%s]", first, second).refused(400, "BAD_REQUEST", "shard")
	api.ok(sendOrders, first).has("shard=0", "offset=0")
	api.ok(sendOrders, second).has("shard=1", "offset=0")
	api.ok("GET /topics/orders", "").has("messages=2", "parts.len=2", "parts.1.shard=1", "parts.1.messages=1")
	api.ask("GET /topics/orders/messages?offset=0", "").refused(400, "BAD_REQUEST", "shard")
	api.ok("GET /topics/orders/messages?offset=0&shard=1", "").has("messages.len=1", "messages.0.body=1", "messages.0.shard=1")

	for range 2 {
		got := api.ok(poll, `{"topic":"orders","wait":"1m"}`)
		got.has("messages.0.shard=" + got.at("messages.0.body"))
		api.ok("POST /groups/billing/reject", `{"topic":"orders","handle":%q}`, got.at("messages.0.handle"))
	}
	const letters = "/groups/billing/dead-letters"
	ends := api.ok("GET "+letters+"/count", "").has("count=2", "end_offsets=0:1,1:1").at("end_offsets")
	api.ask("POST "+letters+"/purge", `{"offsets":[0]}`).refused(400, "BAD_REQUEST", "shard")
	api.ok("POST "+letters+"/purge", `{"offsets":[0],"shard":0}`).has("taken_ids.len=1")
	api.ok("POST "+letters+"/redrive", `{"all":true,"end_offsets":%q}`, ends).has("offsets=[0]", "shards=[1]")
}
