package server

import (
	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/grpc"
)

// Logger is the one that every part of the node logs through.
func (n *Node) Logger() hclog.Logger { return n.logger }

// ReadyGauge is ferry_ready. It does not wait for the other gauges, which a disk that hangs holds up.
func (n *Node) ReadyGauge() float64 {
	gauges := make(chan prometheus.Metric, 1000)
	go stateCollector{n}.Collect(gauges)
	for {
		var value dto.Metric
		if gauge := <-gauges; gauge.Desc() == isReady && gauge.Write(&value) == nil {
			return value.Gauge.GetValue()
		}
	}
}

// Services is what the client port serves.
func (n *Node) Services() map[string]grpc.ServiceInfo {
	return n.current.Load().server.GetServiceInfo()
}
