package mqadmin

import (
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/route"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// clusterCalls describes the cluster as the brokers of its routes.
type clusterCalls struct {
	broker *broker.Broker
	host   serve.Host
	routes *route.Router
}

func (c clusterCalls) info(call *serve.Call) (*remoting.Frame, error) {
	if _, err := call.AdmitLocal(access.AnyUser); err != nil {
		return nil, err
	}
	brokers, _ := c.routes.Brokers(call, call.Conn)
	info := remoting.ClusterInfo{Brokers: map[string]remoting.Broker{}, Clusters: map[string][]string{}}
	for _, broker := range brokers {
		info.Brokers[broker.Name] = broker
		info.Clusters[broker.Cluster] = append(info.Clusters[broker.Cluster], broker.Name)
	}
	return serve.ReplyJSON(info)
}

// Tools fail without these figures. Ferry has them, where they apply, in its metrics, which not every user may read.
var (
	unreportedRates  = []string{"putTps", "getTransferredTps", "getTransferedTps", "getTotalTps", "getFoundTps", "getMissTps"}
	unreportedCounts = []string{
		"sendThreadPoolQueueSize", "sendThreadPoolQueueHeadWaitTimeMills", "pullThreadPoolQueueSize", "pullThreadPoolQueueHeadWaitTimeMills",
		"pageCacheLockTimeMills", "msgPutTotalYesterdayMorning", "msgPutTotalTodayMorning", "msgPutTotalTodayNow",
		"msgGetTotalYesterdayMorning", "msgGetTotalTodayMorning", "msgGetTotalTodayNow",
	}
)

func (c clusterCalls) runtime(call *serve.Call) (*remoting.Frame, error) {
	if _, err := call.AdmitLocal(access.AnyUser); err != nil {
		return nil, err
	}
	node := c.host.Identity().GetMember()
	table := map[string]string{"brokerVersionDesc": "Ferry-" + node.GetVersion(), "brokerVersion": fmt.Sprint(remoting.Version), "brokerActive": "true", "ferryNode": node.GetName()}
	for _, name := range unreportedRates {
		table[name] = "0.0 0.0 0.0"
	}
	for _, name := range unreportedCounts {
		table[name] = "0"
	}
	return serve.ReplyJSON(map[string]any{"table": table})
}

// config gives the cluster's settings by RocketMQ's names, as Java properties.
func (c clusterCalls) config(call *serve.Call) (*remoting.Frame, error) {
	if _, err := call.Admit(access.AnyUser); err != nil {
		return nil, err
	}
	settings, err := c.broker.GetSettings(call, &apipb.Empty{})
	if err != nil {
		return nil, err
	}
	var body []byte
	for name, value := range map[string]any{
		"brokerClusterName":           serve.ClusterName,
		"brokerName":                  serve.BrokerName,
		"autoCreateTopicEnable":       settings.GetAutoCreate(),
		"autoCreateSubscriptionGroup": settings.GetAutoCreate(),
		"defaultTopicQueueNums":       limits.DefaultQueues,
		"maxMessageSize":              limits.BodyBytes,
		"enablePropertyFilter":        true,
		"messageDelayLevel":           delayLevels(),
		"timerMaxDelaySec":            settings.GetMaxDelayMs() / 1000,
		"transactionTimeOut":          settings.GetTxnCheckAfterMs(),
		"transactionCheckInterval":    settings.GetTxnCheckEveryMs(),
		"diskMaxUsedSpaceRatio":       settings.GetDiskWatermarkPercent(),
	} {
		body = fmt.Appendf(body, "%s=%v\n", name, value)
	}
	return serve.Reply(body), nil
}

func delayLevels() string {
	levels := make([]string, remoting.DelayLevels)
	for i := range levels {
		switch delay := remoting.DelayOf(i + 1); {
		case delay%time.Hour == 0:
			levels[i] = fmt.Sprintf("%dh", delay/time.Hour)
		case delay%time.Minute == 0:
			levels[i] = fmt.Sprintf("%dm", delay/time.Minute)
		default:
			levels[i] = delay.String()
		}
	}
	return strings.Join(levels, " ")
}
