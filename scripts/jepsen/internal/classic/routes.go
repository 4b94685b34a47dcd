package classic

import (
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

// RoutePeriod is 30 s in the Java client.
const RoutePeriod = time.Second

// route returns a topic's route, and asks for it on first use. It is empty until a name server has answered.
func (c *Client) route(topic string) *remoting.Route {
	c.mu.Lock()
	known := c.routes[topic]
	c.mu.Unlock()
	if known != nil {
		return known
	}
	return c.fetchRoute(topic)
}

func (c *Client) refreshRoutes() {
	c.mu.Lock()
	topics := slices.Sorted(maps.Keys(c.routes))
	c.mu.Unlock()
	for _, topic := range topics {
		c.fetchRoute(topic)
	}
}

// fetchRoute asks one name server. The client stays with that one until its connection fails.
func (c *Client) fetchRoute(topic string) *remoting.Route {
	route := &remoting.Route{}
	err := c.do(exchange{
		name: "route", request: topic, address: c.pickNameServer(), frame: newFrame(remoting.GetRoute, nil, "topic", topic),
		parse: func(reply *remoting.Frame) (any, error) {
			if err := refusal(reply, remoting.GetRoute); err != nil {
				return nil, err
			}
			err := remoting.Unmarshal(reply.Body, route)
			return route.Brokers, err
		},
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		return &remoting.Route{}
	}
	c.routes[topic] = route
	clear(c.brokers) // Every topic has the same names, and the Java client forgets one that no route has.
	for _, broker := range route.Brokers {
		c.brokers[broker.Name] = broker.Addresses
	}
	return route
}

func (c *Client) pickNameServer() string {
	addresses := c.config.Addresses()
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.conns[c.nameServer]; conn == nil || conn.Err() != nil || !slices.Contains(addresses, c.nameServer) {
		next := slices.Index(addresses, c.nameServer) + 1
		if next == 0 {
			next = c.random.IntN(len(addresses))
		}
		c.nameServer = addresses[next%len(addresses)]
	}
	return c.nameServer
}

// addressOf returns "" for a broker name that no route has given.
func (c *Client) addressOf(broker string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.brokers[broker][0]
}

// pullAddress follows the last pull's suggestion, or else takes the master.
func (c *Client) pullAddress(queue remoting.Queue) (address string, slave bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	addresses, id := c.brokers[queue.Broker], c.suggested[queue]
	if addresses[id] == "" {
		id = 0
	}
	return addresses[id], id != 0
}

func (c *Client) noteSuggestion(queue remoting.Queue, id int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suggested[queue] = id
}

// tellAll makes a call at each broker name in turn, and reports whether any succeeded.
func (c *Client) tellAll(name string, frame *remoting.Frame) (told bool) {
	c.mu.Lock()
	brokers := maps.Clone(c.brokers)
	c.mu.Unlock()
	for _, broker := range slices.Sorted(maps.Keys(brokers)) {
		told = c.do(exchange{name: name, request: brokers[broker][0], address: brokers[broker][0], frame: frame}) == nil || told
	}
	return told
}

// keepHeartbeats sends one now, and then one each period. That is 30 s in the Java client. Here it differs from
// client to client, so that some use a new connection for seconds before they say who they are.
func (c *Client) keepHeartbeats(heartbeat func()) {
	heartbeat()
	c.every(time.Second+time.Duration(c.intN(3000))*time.Millisecond, heartbeat)
}
