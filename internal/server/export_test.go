package server

import (
	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
)

// Logger is the one that every part of the node logs through.
func (n *Node) Logger() hclog.Logger { return n.logger }

// Services is what the client port serves.
func (n *Node) Services() map[string]grpc.ServiceInfo {
	return n.current.Load().server.GetServiceInfo()
}
