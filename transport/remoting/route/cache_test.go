package route

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// cutOffHost is node a, whose probes of the others time out.
type cutOffHost struct{}

func (cutOffHost) Identity() *apipb.Identity {
	return &apipb.Identity{Member: &apipb.Member{Address: "a:1"}}
}

func (cutOffHost) Leadership() cluster.Leadership { return cluster.Leadership{} }

func (cutOffHost) Presences(ctx context.Context) []cluster.Presence {
	<-ctx.Done()
	nodes := threeNodes("*:1", "*:2").nodes
	for i := range nodes {
		nodes[i].Up, nodes[i].Led, nodes[i].Leading = nodes[i].Self, false, false
	}
	return nodes
}

// With no leader, a call's context ends before a probe does.
func TestACutOffNodeGivesNoOldRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var router *Router
		env := serve.Env{Host: cutOffHost{}, Conns: &serve.Registry{}, Metrics: metrics.New(), Logger: hclog.NewNullLogger(), Memory: memory.New(memory.Config{})}
		server := serve.New(env, func(env serve.Env, _ serve.Table) { router = New(env, "") })
		defer server.Close()
		_, theirs := net.Pipe()
		socket := env.Memory.Watch(theirs, false, func() {})
		server.Serve(listener.Accepted{Conn: socket, Memory: socket})

		led := threeNodes("*:1", "*:2")
		led.nodes[1].Leading, led.nodes[2].Leading = false, true
		router.nodes.latest.Store(&datedView{*led, time.Now().Add(-30 * time.Second)})
		ctx, cancel := context.WithTimeout(t.Context(), probeTimeout/2)
		defer cancel()
		if brokers, _ := router.Brokers(ctx, env.Conns.All()[0]); brokers[0].Addresses[0] != "b:1" {
			t.Errorf("consumers are sent to %s", brokers[0].Addresses[0])
		}
	})
}
