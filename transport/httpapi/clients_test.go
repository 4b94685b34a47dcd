package httpapi_test

import "testing"

func TestAConsumerIsListedWithItsProtocolAndLibrary(t *testing.T) {
	_, api := start(t)
	api = api.with("User-Agent", "shop/1.2")
	api.ok(sendOrders, `{"body":"a"}`)
	api.ok(poll, `{"topic":"orders","invisible":"1h"}`)
	api.ok("GET /clients?role=consumer", "").has("clients.len=1", "clients.0.protocol=http", "clients.0.language=shop", "clients.0.version=1.2")
}
