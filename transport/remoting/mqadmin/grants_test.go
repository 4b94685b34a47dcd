package mqadmin_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestCallersKeepToTheirGrantsAndNamespaces(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	node := c.Nodes[0]
	dial := func(user string, right apipb.Right, pattern string) *remotingtest.Client {
		return remotingtest.DialWith(t, node.Address, remotingtest.As(c, user, &apipb.Grant{Right: right, Topics: pattern, Groups: pattern}))
	}
	ann, bob, reader := dial("ann", apipb.Right_RIGHT_ADMIN, "ann%*"), dial("bob", apipb.Right_RIGHT_ADMIN, "bob%*"), dial("reader", apipb.Right_RIGHT_CONSUME, "ann%*")
	asAnn := func(pairs ...string) []string { return append(pairs, "ns", "ann", "nsd", "true") }
	node.Send("ann%orders", inQueues("ann", 1)...)
	node.Send("bob%orders", inQueues("bob", 2)...)
	heartbeat(ann, "ann@1", "billing", "orders", asAnn()...)
	heartbeat(bob, "bob@1", "bob%billing", "bob%orders")

	for _, call := range []struct {
		code   int
		body   any
		fields []string
		// admin says that a grant to consume is not enough.
		admin bool
	}{
		{code: remoting.GetTopicConfig, fields: []string{"topic", "orders"}},
		{code: remoting.GetTopicStats, fields: []string{"topic", "orders"}},
		{code: remoting.GetTopicStats, fields: []string{"topic", "%RETRY%billing"}},
		{code: remoting.GetEarliestTime, fields: []string{"topic", "orders", "queueId", "0"}},
		{code: remoting.GetGroupsOfTopic, fields: []string{"topic", "orders"}},
		{code: remoting.QueryMessage, fields: searchFields("orders", "order-1")},
		{code: remoting.ViewMessage, fields: []string{"topic", "orders", "offset", "0"}},
		{code: remoting.GetGroupConfig, fields: []string{"group", "billing"}},
		{code: remoting.GetConsumeStats, fields: []string{"consumerGroup", "billing"}},
		{code: remoting.GetConsumerConns, fields: []string{"consumerGroup", "billing"}},
		{code: remoting.GetRunningInfo, fields: []string{"consumerGroup", "billing", "clientId", "ann@1"}, admin: true},
		{code: remoting.ResetOffset, fields: []string{"topic", "orders", "group", "billing", "timestamp", "0"}, admin: true},
		{code: remoting.CreateTopic, fields: topicFields("new", "4"), admin: true},
		{code: remoting.DeleteTopic, fields: []string{"topic", "new"}, admin: true},
		{code: remoting.DeleteRoute, fields: []string{"topic", "new"}, admin: true},
		{code: remoting.CreateGroup, body: `{"groupName":"new"}`, admin: true},
		{code: remoting.DeleteGroup, fields: []string{"groupName", "new"}, admin: true},
	} {
		fields := asAnn(call.fields...)
		bob.Expect(remoting.NoPermission, call.code, call.body, fields...)
		if call.admin {
			reader.Expect(remoting.NoPermission, call.code, call.body, fields...)
		} else {
			reader.Must(call.code, call.body, fields...)
		}
		ann.Must(call.code, call.body, fields...)
	}
	ann.Expect(remoting.NoPermission, remoting.GetRunningInfo, nil, asAnn("consumerGroup", "billing", "clientId", "ann@1", "jstackEnable", "true")...)
	ann.Expect(remoting.ConsumerOffline, remoting.GetRunningInfo, nil, asAnn("consumerGroup", "billing", "clientId", "bob@1")...)
	ann.Expect(remoting.NoPermission, remoting.CreateGroup, `{"groupName":"ann%g","attributes":{"+lite.bind.topic":"bob%orders"}}`)
	expectRemark(t, ann.Call(remoting.ViewMessage, nil, asAnn("topic", "orders", "offset", "1")...), "no message at offset")
	expect(t, "ann's own producers", read[connections](ann, remoting.GetProducerConns, asAnn("producerGroup", "shop")...).ids(), []string{"ann@1"})
	expectRemark(t, ann.Call(remoting.GetProducerConns, nil, "producerGroup", "shop"), "no connection that you may see")

	// Each tenant's group now reads the other's topic too.
	for group, topic := range map[string]string{"ann%billing": "bob%orders", "bob%billing": "ann%orders"} {
		if _, err := node.Admin().UpdateGroup(c.Context(), &apipb.GroupRequest{Name: group, Topics: []string{topic}}); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, "whole names", read[names](ann, remoting.GetTopicList).Topics, []string{"ann%orders", "%RETRY%ann%billing"})
	expect(t, "names in a namespace", read[names](ann, remoting.GetTopicList, asAnn()...).Topics, []string{"orders", "%RETRY%billing"})
	expect(t, "names in another's", read[names](bob, remoting.GetTopicList, asAnn()...).Topics, []string{})
	expect(t, "the readers", read[names](ann, remoting.GetGroupsOfTopic, "topic", "ann%orders").Groups, []string{"ann%billing"})
	expect(t, "the lags", read[offsets](ann, remoting.GetConsumeStats, "consumerGroup", "ann%billing").lags(), map[string]int64{"ann%orders": 1})
	keys := func(code int, table string) []string {
		return slices.Collect(maps.Keys(read[map[string]map[string]any](ann, code)[table]))
	}
	expect(t, "the topics' configs", keys(remoting.GetAllTopicConfig, "topicConfigTable"), []string{"ann%orders"})
	expect(t, "the groups' configs", keys(remoting.GetAllGroupConfig, "subscriptionGroupTable"), []string{"ann%billing"})
}
