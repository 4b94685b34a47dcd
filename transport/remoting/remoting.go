// Package remoting serves RocketMQ's remoting protocol, which classic clients speak. Each node is
// both name server and broker, and serves any call.
//
// This package only assembles the handlers. Package serve runs the connections, record writes stored
// messages, and each other package has the handlers of one subject.
package remoting

import (
	"github.com/ferrymq/ferry/transport/remoting/members"
	"github.com/ferrymq/ferry/transport/remoting/mqadmin"
	"github.com/ferrymq/ferry/transport/remoting/pop"
	"github.com/ferrymq/ferry/transport/remoting/produce"
	"github.com/ferrymq/ferry/transport/remoting/pull"
	"github.com/ferrymq/ferry/transport/remoting/route"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Config is what New needs.
type Config struct {
	serve.Env
	// Presence is the broker's too.
	Presence *members.Presence
	// Address, if set, is the only one that routes give, such as a load balancer's.
	Address string
}

// Service is the protocol on one node. It is safe for concurrent use.
type Service struct {
	*serve.Server
	conns  *serve.Registry
	routes *route.Router
}

// New starts the service.
func New(config Config) *Service {
	s := &Service{conns: config.Conns}
	s.Server = serve.New(config.Env, func(env serve.Env, table serve.Table) {
		members.Register(env, table, config.Presence)
		s.routes = route.New(env, config.Address)
		s.routes.Register(table)
		produce.Register(env.Broker, table)
		pull.Register(env.Broker, table)
		pop.Register(env, table)
		mqadmin.Register(env, table, s.routes)
	})
	return s
}
