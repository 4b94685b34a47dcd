package node

import "google.golang.org/grpc"

// Services is what the client port serves.
func (n *Node) Services() map[string]grpc.ServiceInfo { return n.life.Load().server.GetServiceInfo() }
