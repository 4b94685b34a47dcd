package rocketmq

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	replicas = 3
	majority = replicas/2 + 1

	clusterName = "DefaultCluster"
	brokerName  = "broker"
	loopback    = "127.0.0.1"

	nameServerPort    = "9876"
	controllerPort    = "9878"
	proxyRemotingPort = "18080"
	proxyPort         = "18081"
	// A broker also takes the port above its own, and the one two below.
	firstBrokerPort = 10911
	brokerPortStep  = 10

	nameServerAddress    = loopback + ":" + nameServerPort
	controllerAddress    = loopback + ":" + controllerPort
	proxyRemotingAddress = loopback + ":" + proxyRemotingPort
	proxyAddress         = loopback + ":" + proxyPort
)

// RocketMQ's scripts give a server 4 or 8 GiB and touch a broker's at start. These
// limits leave most of a shared 24 GiB machine to the page cache, and a heap
// counts as memory only once it is used.
const (
	nameServerHeap = "512m"
	brokerHeap     = "2g"
	proxyHeap      = "2g"
)

func newNameServer(dir, jars string) *server {
	home := filepath.Join(dir, "namesrv")
	return &server{
		name: "namesrv", role: "namesrv", address: nameServerAddress, home: home, jars: jars, heap: nameServerHeap,
		mainClass: "org.apache.rocketmq.namesrv.NamesrvStartup", configFlag: "-c",
		config: properties(map[string]string{
			"bindAddress":               loopback,
			"listenPort":                nameServerPort,
			"enableControllerInNamesrv": "true",
			"controllerDLegerGroup":     "controller",
			"controllerDLegerPeers":     "n0-" + controllerAddress,
			"controllerDLegerSelfId":    "n0",
			"controllerStorePath":       filepath.Join(home, "controller"),
		}),
	}
}

func newBroker(dir, jars string, index int, overrides map[string]string) *server {
	name := fmt.Sprintf("broker%d", index+1)
	home := filepath.Join(dir, name)
	port := firstBrokerPort + brokerPortStep*index
	settings := map[string]string{
		"brokerClusterName": clusterName,
		"brokerName":        brokerName,
		"namesrvAddr":       nameServerAddress,
		"bindAddress":       loopback,
		"brokerIP1":         loopback,
		"brokerIP2":         loopback,
		"listenPort":        strconv.Itoa(port),
		"haListenPort":      strconv.Itoa(port + 1),
		"storePathRootDir":  filepath.Join(home, "store"),

		"enableControllerMode": "true",
		"controllerAddr":       controllerAddress,
		"flushDiskType":        "SYNC_FLUSH",
		"totalReplicas":        strconv.Itoa(replicas),
		"inSyncReplicas":       strconv.Itoa(majority),
		"minInSyncReplicas":    strconv.Itoa(majority),
		"timerWheelEnable":     "true",

		// After a failover, sends wait for a replica to rejoin. A replica may learn the new master only when it
		// next registers, and 10 s is the shortest period that RocketMQ allows.
		"registerNameServerPeriod": "10000",
		"haSendHeartbeatInterval":  "1000",

		// Otherwise asking a replica about a group would create it there.
		"autoCreateSubscriptionGroup": "false",
		"autoCreateTopicEnable":       "false",

		// By default a send that queues for 200 ms is refused. Here it is only slow.
		"brokerFastFailureEnable":     "false",
		"osPageCacheBusyTimeOutMills": "30000",
		"syncFlushTimeout":            "30000",
		"slaveTimeout":                "30000",
		"putMessageTimeout":           "35000",
		"sendThreadPoolQueueCapacity": "100000",
		// An ack holds its thread until it is flushed, so 16 would limit group commit.
		"ackMessageThreadPoolNums": "256",
		// Otherwise RocketMQ deletes messages when other programs fill the disk.
		"cleanFileForciblyEnable": "false",
	}
	maps.Copy(settings, overrides)
	return &server{
		name: name, role: "broker", address: loopback + ":" + strconv.Itoa(port), home: home, jars: jars, heap: brokerHeap,
		mainClass: "org.apache.rocketmq.broker.BrokerStartup", configFlag: "-c", config: properties(settings),
	}
}

// The proxy finds a new master only when it refreshes a route, by default after 20 s.
// The call that starts a refresh still gets the old route, so idle ones must expire.
const proxyConfig = `{
  "proxyMode": "cluster",
  "rocketMQClusterName": "` + clusterName + `",
  "namesrvAddr": "` + nameServerAddress + `",
  "localServeAddr": "` + loopback + `",
  "remotingAccessAddr": "` + loopback + `",
  "remotingListenPort": ` + proxyRemotingPort + `,
  "grpcServerPort": ` + proxyPort + `,
  "topicRouteServiceCacheRefreshSeconds": 1,
  "topicRouteServiceCacheExpiredSeconds": 5,
  "grpcProducerThreadQueueCapacity": 100000,
  "grpcConsumerThreadQueueCapacity": 100000,
  "producerProcessorThreadPoolQueueCapacity": 100000,
  "consumerProcessorThreadPoolQueueCapacity": 100000,
  "enablePrintJstack": false
}
`

func newProxy(dir, jars string) *server {
	return &server{
		name: "proxy", role: "proxy", address: proxyAddress, home: filepath.Join(dir, "proxy"), jars: jars, heap: proxyHeap,
		mainClass: "org.apache.rocketmq.proxy.ProxyStartup", configFlag: "-pc", config: proxyConfig,
	}
}

func properties(settings map[string]string) string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	return text.String()
}
