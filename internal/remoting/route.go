package remoting

// The bits of a topic's permission.
const (
	PermInherit = 1
	PermWrite   = 2
	PermRead    = 4
)

// Route is the body of a reply to GetRoute.
type Route struct {
	Brokers []Broker      `json:"brokerDatas"`
	Queues  []RouteQueues `json:"queueDatas"`
	// FilterServers is always empty, but clients need it.
	FilterServers map[string][]string `json:"filterServerTable"`
}

// Broker is a broker name and its addresses. Id 0 is the master.
type Broker struct {
	Cluster   string           `json:"cluster"`
	Name      string           `json:"brokerName"`
	Addresses map[int64]string `json:"brokerAddrs"`
}

// RouteQueues is a topic's queues under one broker name.
type RouteQueues struct {
	Broker  string `json:"brokerName"`
	Read    int32  `json:"readQueueNums"`
	Write   int32  `json:"writeQueueNums"`
	Perm    int32  `json:"perm"`
	SysFlag int32  `json:"topicSysFlag"`
}

// Master returns the address of a broker name's master, or "".
func (r *Route) Master(name string) string {
	for _, broker := range r.Brokers {
		if broker.Name == name {
			return broker.Addresses[0]
		}
	}
	return ""
}

// Readable lists the queues that a consumer of topic reads.
func (r *Route) Readable(topic string) []Queue {
	return r.list(topic, PermRead, func(queues RouteQueues) int32 { return queues.Read })
}

// Writable lists the queues that a producer of topic sends to.
func (r *Route) Writable(topic string) []Queue {
	return r.list(topic, PermWrite, func(queues RouteQueues) int32 { return queues.Write })
}

// mostQueues bounds a list, whatever count a route claims.
const mostQueues = 1 << 20

func (r *Route) list(topic string, perm int32, count func(RouteQueues) int32) (list []Queue) {
	for _, queues := range r.Queues {
		for id := int32(0); queues.Perm&perm != 0 && id < count(queues) && len(list) < mostQueues; id++ {
			list = append(list, Queue{Broker: queues.Broker, ID: id, Topic: topic})
		}
	}
	return list
}

// ClusterInfo is the body of a reply to GetClusterInfo.
type ClusterInfo struct {
	Brokers map[string]Broker `json:"brokerAddrTable"`
	// Clusters has the broker names of each cluster.
	Clusters map[string][]string `json:"clusterAddrTable"`
}
