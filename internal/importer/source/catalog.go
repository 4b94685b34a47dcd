package source

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/remoting"
)

// The topics in which a broker keeps what it has not queued yet.
const (
	// DelayTopic has one queue for each delay level.
	DelayTopic = "SCHEDULE_TOPIC_XXXX"
	// WheelTopic has 5.x's timers, their recalls, and what POP has handed out.
	WheelTopic = "rmq_sys_wheel_timer"

	halfTopic     = "RMQ_SYS_TRANS_HALF_TOPIC"
	decisionTopic = "RMQ_SYS_TRANS_OP_HALF_TOPIC"
	revivePrefix  = "rmq_sys_REVIVE_LOG_"

	// toolsGroup exists from a broker's first start, so a pull in its name creates nothing.
	toolsGroup       = "TOOLS_CONSUMER"
	transactionGroup = "CID_RMQ_SYS_TRANS"
	reviveGroup      = "CID_RMQ_SYS_REVIVE_GROUP"
)

// Topic is a topic's settings on one broker.
type Topic struct {
	ReadQueues  int32             `json:"readQueueNums"`
	WriteQueues int32             `json:"writeQueueNums"`
	Perm        int32             `json:"perm"`
	Attributes  map[string]string `json:"attributes"`
	// Static says that its queues are logical ones, which move between brokers.
	Static bool `json:"-"`
}

// Readable reports whether the broker lets anyone pull the topic.
func (t Topic) Readable() bool { return t.Perm&remoting.PermRead != 0 }

// Group is a group's settings on one broker.
type Group struct {
	Orderly    bool  `json:"consumeMessageOrderly"`
	MaxRetries int64 `json:"retryMaxTimes"`
	Policy     struct {
		Type   string `json:"type"`
		Custom struct {
			Steps []int64 `json:"next"`
		} `json:"customizedRetryPolicy"`
		Exponential struct {
			Initial    int64 `json:"initial"`
			Max        int64 `json:"max"`
			Multiplier int64 `json:"multiplier"`
		} `json:"exponentialRetryPolicy"`
	} `json:"groupRetryPolicy"`
}

// Backoff returns up to most waits of the group's own retry policy, in milliseconds, or nil if it has none.
func (g Group) Backoff(most int) (steps []int64) {
	if g.Policy.Type != "EXPONENTIAL" {
		return slices.Clone(g.Policy.Custom.Steps[:min(len(g.Policy.Custom.Steps), most)])
	}
	policy := g.Policy.Exponential
	if policy.Initial <= 0 { // The broker's defaults.
		policy.Initial, policy.Max, policy.Multiplier = 5000, 7_200_000, 2
	}
	for wait := float64(policy.Initial); len(steps) < most; wait *= float64(policy.Multiplier) {
		if steps = append(steps, int64(math.Min(wait, float64(policy.Max)))); wait >= float64(policy.Max) || policy.Multiplier <= 1 {
			break
		}
	}
	return steps
}

// IsSystemTopic reports whether RocketMQ made a topic for its own use.
func (b *Broker) IsSystemTopic(name string) bool {
	switch name {
	case remoting.DefaultTopic, DelayTopic, "BenchmarkTest", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "TRANS_CHECK_MAX_TIME_TOPIC",
		"CHECKPOINT_TOPIC", "DefaultHeartBeatSyncerTopic", b.Name, b.ClusterName, b.ClusterName + remoting.ReplySuffix, b.Settings["msgTraceTopicName"]:
		return true
	}
	return strings.HasPrefix(strings.ToLower(name), "rmq_sys_")
}

// IsSystemGroup reports whether RocketMQ made a group for its own use.
func IsSystemGroup(name string) bool {
	switch name {
	case toolsGroup, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP", "SCHEDULE_CONSUMER", "CID_DefaultHeartBeatSyncerTopic",
		"CID_ONS-HTTP-PROXY", "CID_ONSAPI_PULL", "CID_ONSAPI_PERMISSION", "CID_ONSAPI_OWNER":
		return true
	}
	return strings.HasPrefix(name, "CID_RMQ_SYS_")
}

// RetryOwner says whose retries a topic holds. A POP consumer's retry topic also names the one
// topic that they come from. Group is empty for any other topic, and if the group is gone.
func (b *Broker) RetryOwner(retryTopic string) (group, topic string) {
	name, isRetry := strings.CutPrefix(retryTopic, remoting.RetryPrefix)
	if !isRetry {
		return "", ""
	}
	// POP joins the two names with a character that both may hold, so an offset is the best evidence.
	for end := len(name); end > 0; end = strings.LastIndexAny(name[:end], "_+") {
		if _, exists := b.Groups[name[:end]]; !exists {
			continue
		}
		_, reads := b.offsets[retryTopic][name[:end]]
		if group == "" || reads {
			group, topic = name[:end], name[min(end+1, len(name)):]
		}
		if reads {
			break
		}
	}
	return group, topic
}

// Settings are a broker's properties.
type Settings map[string]string

func parseSettings(text string) Settings {
	settings := make(Settings)
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(line, "="); found {
			settings[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return settings
}

// On reports whether a boolean property is true.
func (s Settings) On(name string) bool { return s[name] == "true" }

// delayLevels returns the delay of each level, from the first.
func (s Settings) delayLevels() (levels []time.Duration, _ error) {
	units := map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}
	for level := range strings.FieldsSeq(s["messageDelayLevel"]) {
		count, err := strconv.ParseUint(level[:len(level)-1], 10, 31)
		unit := units[level[len(level)-1]]
		if err != nil || unit == 0 || time.Duration(count) > math.MaxInt64/unit {
			return nil, fmt.Errorf("messageDelayLevel holds %s, which is no delay such as 30s, 5m, 2h or 1d", fault.Quote(level))
		}
		levels = append(levels, time.Duration(count)*unit)
	}
	if len(levels) == 0 {
		return nil, fmt.Errorf("its settings have no messageDelayLevel; give --namesrv a RocketMQ name server, and not a proxy")
	}
	return levels, nil
}
