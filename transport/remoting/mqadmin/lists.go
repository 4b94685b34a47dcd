package mqadmin

import (
	"context"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// listBytes bounds a reply that tools cannot ask for in pages. Java reads a frame of up to 16 MiB.
	listBytes = 15 << 20
	// rowBytes is more than a topic's config, a group's or a queue's offsets usually add to their name.
	rowBytes = 256
)

// listSize counts a reply against its bound and the node's memory, as the reply grows.
type listSize struct {
	memory *memory.Call
	bytes  int
	// instead is the command that has no such bound.
	instead string
}

func (s *listSize) add(bytes int) error {
	if s.bytes += bytes; s.bytes > listBytes {
		return fault.New(apipb.Code_LIMIT_REACHED, "the list has over %d MiB, which is the limit of a reply; use `%s`", listBytes>>20, s.instead)
	}
	s.memory.Holding(s.bytes)
	return nil
}

// listCalls lists the topics and groups that a caller sees in its namespace.
type listCalls struct{ broker *broker.Broker }

// each visits every item of a list that the broker gives in pages.
func each[Item interface{ GetName() string }](
	ctx context.Context, list func(context.Context, *apipb.Page) ([]Item, error), visit func(Item) error,
) error {
	for after := ""; ; {
		page, err := list(ctx, &apipb.Page{After: after})
		if err != nil || len(page) == 0 {
			return err
		}
		for _, item := range page {
			if err := visit(item); err != nil {
				return err
			}
		}
		after = page[len(page)-1].GetName()
	}
}

func (c listCalls) eachTopic(call *serve.Call, visit func(shownName string, topic *apipb.Topic) error) error {
	caller, err := call.Admit(access.AnyUser)
	if err != nil {
		return err
	}
	return each(call, func(ctx context.Context, page *apipb.Page) ([]*apipb.Topic, error) {
		list, err := c.broker.ListTopics(ctx, page)
		return list.GetTopics(), err
	}, func(topic *apipb.Topic) error {
		if shown, inside := call.Namespace.ShownTopic(topic.Name); inside && caller.SeesTopic(topic.Name) {
			return visit(shown, topic)
		}
		return nil
	})
}

func (c listCalls) eachGroup(call *serve.Call, visit func(shownName string, group *apipb.Group) error) error {
	caller, err := call.Admit(access.AnyUser)
	if err != nil {
		return err
	}
	return each(call, func(ctx context.Context, page *apipb.Page) ([]*apipb.Group, error) {
		list, err := c.broker.ListGroups(ctx, page)
		return list.GetGroups(), err
	}, func(group *apipb.Group) error {
		if shown, inside := call.Namespace.ShownGroup(group.Name); inside && caller.SeesGroup(group.Name) {
			return visit(shown, group)
		}
		return nil
	})
}

type topicList struct {
	Names []string `json:"topicList"`
}

// names also lists each group's retry topic, which is how tools find the groups.
func (c listCalls) names(call *serve.Call) (*remoting.Frame, error) {
	list, size := topicList{}, listSize{memory: call.Memory(), instead: "ferry topic list"}
	add := func(name string) error {
		list.Names = append(list.Names, name)
		return size.add(len(name) + len(`"",`))
	}
	err := c.eachTopic(call, func(name string, _ *apipb.Topic) error { return add(name) })
	if err == nil {
		err = c.eachGroup(call, func(name string, _ *apipb.Group) error { return add(remoting.RetryPrefix + name) })
	}
	if err != nil {
		return nil, err
	}
	return serve.ReplyJSON(list)
}

// systemTopics lists the names that a dashboard sets apart.
func systemTopics(call *serve.Call) (*remoting.Frame, error) {
	if _, err := call.AdmitLocal(access.AnyUser); err != nil {
		return nil, err
	}
	return serve.ReplyJSON(topicList{[]string{remoting.DefaultTopic, remoting.TraceTopic, serve.ReplyTopic}})
}

func (c listCalls) topicConfigs(call *serve.Call) (*remoting.Frame, error) {
	table, size := map[string]topicConfig{}, listSize{memory: call.Memory(), instead: "ferry topic list"}
	if err := c.eachTopic(call, func(name string, topic *apipb.Topic) error {
		table[name] = showTopic(name, topic)
		return size.add(2*len(name) + rowBytes)
	}); err != nil {
		return nil, err
	}
	return serve.ReplyJSON(map[string]any{"topicConfigTable": table})
}

func (c listCalls) groupConfigs(call *serve.Call) (*remoting.Frame, error) {
	const stepBytes = 14
	table, size := map[string]groupConfig{}, listSize{memory: call.Memory(), instead: "ferry group list"}
	if err := c.eachGroup(call, func(name string, group *apipb.Group) error {
		table[name] = showGroup(name, group.Config)
		return size.add(2*len(name) + rowBytes + stepBytes*len(group.Config.GetBackoffMs()))
	}); err != nil {
		return nil, err
	}
	return serve.ReplyJSON(map[string]any{"subscriptionGroupTable": table})
}

// readers lists the groups that read a topic.
func (c listCalls) readers(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	name := call.Namespace.Topic(fields.Text("topic"))
	caller, err := admit(call, &fields, needOn(access.Any(), name))
	if err != nil {
		return nil, err
	}
	var readers []*apipb.Progress
	if group, isRetry := retryGroup(name); isRetry {
		readers = []*apipb.Progress{{Group: group}}
	} else if topic, err := c.broker.DescribeTopic(call, &apipb.Name{Name: name}); err != nil {
		return nil, err
	} else {
		readers = topic.Readers
	}
	var groups []string
	for _, reader := range readers {
		if shown, inside := call.Namespace.ShownGroup(reader.Group); inside && caller.SeesGroup(reader.Group) {
			groups = append(groups, shown)
		}
	}
	return serve.ReplyJSON(map[string]any{"groupList": groups})
}
