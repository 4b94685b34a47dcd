package mqadmin

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// groupCalls changes and describes one group.
type groupCalls struct{ broker *broker.Broker }

// groupConfig is what Ferry has of RocketMQ's SubscriptionGroupConfig. Its consumeBroadcastEnable
// is left out: it only permits classic consumers to broadcast, which any group does.
type groupConfig struct {
	Name       string            `json:"groupName"`
	Enabled    *bool             `json:"consumeEnable"`
	Orderly    *bool             `json:"consumeMessageOrderly"`
	Retries    *int64            `json:"retryMaxTimes"`
	Policy     retryPolicy       `json:"groupRetryPolicy"`
	Attributes map[string]string `json:"attributes"`
}

type retryPolicy struct {
	Type       string `json:"type"`
	Customized struct {
		Next []int64 `json:"next"`
	} `json:"customizedRetryPolicy"`
	Exponential *exponentialPolicy `json:"exponentialRetryPolicy,omitzero"`
}

type exponentialPolicy struct {
	Initial    int64 `json:"initial"`
	Max        int64 `json:"max"`
	Multiplier int64 `json:"multiplier"`
}

// backoff returns nil if the policy names no delays.
func (p retryPolicy) backoff() (steps []int64) {
	if p.Type != "EXPONENTIAL" {
		return p.Customized.Next
	}
	rule := cmp.Or(p.Exponential, &exponentialPolicy{Initial: 5000, Max: 7_200_000, Multiplier: 2})
	for i := range limits.BackoffSteps {
		steps = append(steps, int64(min(float64(rule.Initial)*math.Pow(float64(rule.Multiplier), float64(i)), float64(rule.Max))))
	}
	return slices.Compact(steps) // The last step repeats by itself.
}

func (g groupConfig) decode(namespace serve.Namespace) (*apipb.GroupConfig, error) {
	if g.Enabled != nil && !*g.Enabled {
		return nil, unsupported("consumeEnable is false, and Ferry cannot pause a group; stop its consumers, or use `ferry user revoke`")
	}
	config := &apipb.GroupConfig{Fifo: g.Orderly, BackoffMs: g.Policy.backoff()}
	if g.Retries != nil {
		if *g.Retries < 0 || *g.Retries >= limits.Attempts {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "retryMaxTimes is %d; use 0 to %d", *g.Retries, limits.Attempts-1)
		}
		config.MaxAttempts = new(uint32(*g.Retries + 1))
	}
	for _, name := range slices.Sorted(maps.Keys(g.Attributes)) {
		switch value := g.Attributes[name]; name {
		case "+lite.bind.topic", "-lite.bind.topic":
			config.LiteParent = new(namespace.Topic(value))
		case "+lite.sub.model", "-lite.sub.model":
			if value != "" && value != "Shared" && value != "Exclusive" {
				return nil, fault.New(apipb.Code_BAD_REQUEST, "lite.sub.model is %s; use Shared or Exclusive", fault.Quote(value))
			}
			config.Exclusive = new(value == "Exclusive")
		case "+lite.sub.client.quota":
			quota, err := strconv.ParseUint(value, 10, 32)
			if err != nil {
				return nil, fault.New(apipb.Code_BAD_REQUEST, "lite.sub.client.quota is %s; use 1 to %d", fault.Quote(value), limits.LiteQuota)
			}
			config.LiteQuota = new(uint32(quota))
		default:
			return nil, unsupported("Ferry has no group attribute %s; leave it out, and see `ferry group update --help`", fault.Quote(name))
		}
	}
	return config, nil
}

func showGroup(shownName string, config *apipb.GroupConfig) groupConfig {
	shown := groupConfig{Name: shownName, Enabled: new(true), Orderly: new(config.GetFifo()), Retries: new(int64(config.GetMaxAttempts()) - 1)}
	shown.Policy.Type, shown.Policy.Customized.Next = "CUSTOMIZED", config.GetBackoffMs()
	return shown
}

func (c groupCalls) put(call *serve.Call) (*remoting.Frame, error) {
	var given groupConfig
	if err := call.JSON(&given); err != nil {
		return nil, err
	}
	config, err := given.decode(call.Namespace)
	if err != nil {
		return nil, err
	}
	request := &apipb.GroupRequest{Name: call.Namespace.Group(given.Name), Config: config}
	needs := []access.Need{access.Admin().Group(request.Name)}
	if parent := config.GetLiteParent(); parent != "" { // The group then retains that topic's messages.
		needs = append(needs, access.Consume().Topic(parent).Group(request.Name))
	}
	if _, err := call.Admit(needs...); err != nil {
		return nil, err
	}
	return nil, upsert(
		func() error { _, err := c.broker.UpdateGroup(call, request); return err },
		func() error { _, err := c.broker.CreateGroup(call, request); return err },
		apipb.Code_GROUP_NOT_FOUND)
}

func (c groupCalls) remove(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	name := call.Namespace.Group(fields.Text("groupName"))
	if _, err := admit(call, &fields, access.Admin().Group(name)); err != nil {
		return nil, err
	}
	group, err := c.broker.DescribeGroup(call, &apipb.Name{Name: name})
	// Without this option RocketMQ keeps the offsets, and Ferry's go with their group.
	if cleans := fields.Bool("cleanOffset") || fields.Bool("removeOffset"); !cleans && group.GetBacklog()+group.GetDeadLetters() > 0 {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "group %q has a backlog or dead letters, which deleting it would drop; to drop them, add `-r true`", name)
	}
	if err == nil {
		_, err = c.broker.DeleteGroup(call, &apipb.Name{Name: name})
	}
	if fault.CodeOf(err) != apipb.Code_GROUP_NOT_FOUND {
		return nil, err
	}
	return nil, nil
}

func (c groupCalls) config(call *serve.Call) (*remoting.Frame, error) {
	group, err := describeGroup(call, c.broker, "group")
	if err != nil {
		return nil, err
	}
	return serve.ReplyJSON(showGroup(call.Request.Fields.Get("group"), group.Config))
}

// describeGroup returns what the caller may see of the group that a field names.
func describeGroup(call *serve.Call, broker *broker.Broker, field string) (*apipb.Group, error) {
	fields := call.Read()
	name := call.Namespace.Group(fields.Text(field))
	caller, err := admit(call, &fields, access.Any().Group(name))
	if err != nil {
		return nil, err
	}
	group, err := broker.DescribeGroup(call, &apipb.Name{Name: name})
	if err != nil {
		return nil, err
	}
	group = group.CloneVT() // The state machine may remember it.
	caller.NarrowGroup(group)
	return group, nil
}
