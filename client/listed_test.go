package client_test

import (
	"testing"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestAProducerIsListedAsTheGoClient(t *testing.T) {
	t.Parallel()
	cluster := nodetest.Start(t, 1)
	n := cluster.Leader()
	c, err := client.Connect(cluster.Context(), client.Config{Servers: []string{n.Address}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	if _, err := c.Send(cluster.Context(), "orders", client.Message{Body: []byte("x")}); err != nil {
		t.Fatal(err)
	}
	list, err := n.Admin().ListClients(cluster.Context(), &apipb.ClientsRequest{Topic: "orders"})
	if rows := list.GetClients(); len(rows) != 1 || rows[0].Language != "go" || rows[0].Protocol != apipb.ClientProtocol_CLIENT_PROTOCOL_FERRY {
		t.Fatalf("the clients are %v (%v)", rows, err)
	}
}
