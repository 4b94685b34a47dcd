// Package remoting serves RocketMQ's remoting protocol, which classic clients speak. Each node is
// both name server and broker, and serves any call.
//
// This package only assembles the handlers. Package serve runs the connections, record writes stored
// messages, and each other package has the handlers of one subject.
package remoting

import (
	"github.com/ferrymq/ferry/transport/remoting/pull"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Config is what New needs.
type Config struct {
	serve.Env
}

// Service is the protocol on one node. It is safe for concurrent use.
type Service struct {
	*serve.Server
}

// New starts the service.
func New(config Config) *Service {
	s := &Service{}
	s.Server = serve.New(config.Env, func(env serve.Env, table serve.Table) {
		pull.Register(env.Broker, table)
	})
	return s
}
