// Package mqadmin serves RocketMQ's tools: mqadmin, the dashboard, and the look-ups of ordinary clients.
// Callers need the grants, and see the topics and groups, that they would with the ferry command.
//
// A route has up to three broker names, and tools repeat each call for all of them. So every change
// is idempotent, and every queue is shown under the first name, where the repeats overwrite one another.
// A search, whose results tools would add up, is answered once.
package mqadmin

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/route"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Register adds the handlers of administration.
func Register(env serve.Env, table serve.Table, routes *route.Router) {
	add := func(name string, handler func(*serve.Call) (*remoting.Frame, error), codes ...int) {
		table.Add(serve.Handler{Name: name, Serve: handler}, codes...)
	}
	cluster := clusterCalls{env.Broker, env.Host, routes}
	add("GetClusterInfo", cluster.info, remoting.GetClusterInfo)
	add("GetBrokerRuntime", cluster.runtime, remoting.GetBrokerRuntime)
	add("GetBrokerConfig", cluster.config, remoting.GetBrokerConfig)

	topics := topicCalls{env.Broker}
	add("CreateTopic", topics.put, remoting.CreateTopic)
	add("DeleteTopic", topics.remove, remoting.DeleteTopic)
	add("DeleteRoute", admitRouteChange, remoting.DeleteRoute)
	add("ChangeKVConfig", admitOrderChange, remoting.PutKVConfig, remoting.DeleteKVConfig)
	add("GetTopicConfig", topics.config, remoting.GetTopicConfig)

	groups := groupCalls{env.Broker}
	add("CreateGroup", groups.put, remoting.CreateGroup)
	add("DeleteGroup", groups.remove, remoting.DeleteGroup)
	add("GetGroupConfig", groups.config, remoting.GetGroupConfig)

	lists := listCalls{env.Broker}
	add("GetTopicList", lists.names, remoting.GetTopicList, remoting.GetTopicsOfCluster)
	add("GetSystemTopics", systemTopics, remoting.GetSystemTopics)
	add("GetAllTopicConfig", lists.topicConfigs, remoting.GetAllTopicConfig)
	add("GetAllGroupConfig", lists.groupConfigs, remoting.GetAllGroupConfig)
	add("GetGroupsOfTopic", lists.readers, remoting.GetGroupsOfTopic)

	offsets := offsetCalls{env.Broker}
	add("GetTopicStats", offsets.topicStats, remoting.GetTopicStats)
	add("GetEarliestTime", offsets.earliest, remoting.GetEarliestTime)
	add("GetConsumeStats", offsets.progress, remoting.GetConsumeStats)
	add("ResetOffset", offsets.reset, remoting.ResetOffset)

	clients := clientCalls{env.Broker}
	add("GetConsumerConnections", clients.consumers, remoting.GetConsumerConns)
	add("GetProducerConnections", clients.producers, remoting.GetProducerConns)
	add("GetRunningInfo", clients.runningInfo, remoting.GetRunningInfo)

	messages := messageCalls{env.Broker, env.Host, routes}
	add("QueryMessage", messages.query, remoting.QueryMessage)
	add("ViewMessage", messages.view, remoting.ViewMessage)
}

// admit is Call.Admit for a request whose fields have all been read.
func admit(call *serve.Call, fields *remoting.FieldReader, needs ...access.Need) (access.Caller, error) {
	if err := fields.Err(); err != nil {
		return access.Caller{}, err
	}
	return call.Admit(needs...)
}

// retryGroup returns the group whose retry queue a topic's whole name stands for.
func retryGroup(topic string) (group string, isRetry bool) {
	return strings.CutPrefix(topic, remoting.RetryPrefix)
}

// needOn scopes a need to a topic, or to the group of a retry topic.
func needOn(need access.Need, topic string) access.Need {
	if group, isRetry := retryGroup(topic); isRetry {
		return need.Group(group)
	}
	return need.Topic(topic)
}

// shownQueue names a queue of a topic that is given by its whole name.
func shownQueue(call *serve.Call, topic string, id uint32) remoting.Queue {
	return call.Namespace.ShownQueue(remoting.Queue{Broker: serve.BrokerName, Topic: topic, ID: int32(id)})
}

// upsert updates something, and creates it if it is missing. Another caller may create it in between.
func upsert(update, create func() error, missing apipb.Code) error {
	err := update()
	if fault.CodeOf(err) == missing {
		if err = create(); fault.CodeOf(err) == apipb.Code_ALREADY_EXISTS {
			return update()
		}
	}
	return err
}

func unsupported(format string, args ...any) error {
	return fault.New(apipb.Code_UNSUPPORTED, format, args...)
}
