package limits

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// CheckTopicConfig refuses a value that no topic may have. Unset fields pass.
func CheckTopicConfig(config *apipb.TopicConfig) error {
	if config == nil {
		return nil
	}
	if _, known := apipb.TopicType_name[int32(config.GetType())]; !known {
		return fault.New(apipb.Code_BAD_REQUEST, "topic type %d is unknown; see `ferry topic create --help`", config.GetType())
	}
	if config.GetMaxBytes() < 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "max-bytes is %d; give a size, or 0 for no limit", config.GetMaxBytes())
	}
	return cmp.Or(CheckMillis(apipb.Code_BAD_REQUEST, "retention", config.GetRetentionMs(), 0, LongestDuration), checkCount("queues", config.Queues, Queues),
		CheckMillis(apipb.Code_BAD_REQUEST, "lite-idle", config.GetLiteIdleMs(), 0, LongestDuration))
}

// CheckDeadLetterConfig refuses a setting that would do nothing on a dead-letter topic.
func CheckDeadLetterConfig(name string, config *apipb.TopicConfig) error {
	if strings.HasPrefix(name, DeadLetterPrefix) && (config.GetType() != apipb.TopicType_TOPIC_TYPE_MIXED || config.GetLiteIdleMs() != 0) {
		return fault.New(apipb.Code_BAD_REQUEST,
			"topic %q takes dead letters of every type and has no lite topics; set only its --retention, --max-bytes, --keep-unacked and --queues", name)
	}
	return nil
}

// CheckTies refuses a list of topics that no group can be tied to in one step.
func CheckTies(topics []string) (err error) {
	if len(topics) > Batch {
		return CheckBatch("topics", len(topics))
	}
	for _, name := range topics {
		err = cmp.Or(err, CheckTopic(name))
	}
	return err
}

// CheckGroupConfig refuses a value that no group may have. Unset fields pass.
func CheckGroupConfig(config *apipb.GroupConfig) error {
	if config == nil {
		return nil
	}
	err := cmp.Or(checkCount("max-attempts", config.MaxAttempts, Attempts), checkCount("lite-quota", config.LiteQuota, LiteQuota))
	if config.MaxHoldMs != nil {
		err = cmp.Or(err, CheckMillis(apipb.Code_BAD_REQUEST, "max-hold", *config.MaxHoldMs, ShortestInvisible, LongestHold))
	}
	if config.GetOrderBatch() > Batch {
		return fault.New(apipb.Code_BAD_REQUEST, "order-batch is %d; use 1 to %d, or 0 to let each client choose", config.GetOrderBatch(), Batch)
	}
	if len(config.BackoffMs) > BackoffSteps {
		return fault.New(apipb.Code_BAD_REQUEST, "backoff has %d steps, and the limit is %d; the last step repeats by itself",
			len(config.BackoffMs), BackoffSteps)
	}
	for _, step := range config.BackoffMs {
		err = cmp.Or(err, checkSetting("a backoff step", &step))
	}
	if config.GetLiteParent() != "" {
		err = cmp.Or(err, CheckOwnTopic(config.GetLiteParent()))
	}
	return err
}

// CheckSettings refuses a value that no cluster may have. Unset fields pass.
func CheckSettings(settings *apipb.Settings) error {
	return cmp.Or(
		checkSetting("max-delay", settings.MaxDelayMs),
		checkSetting("cancel-memory", settings.CancelMemoryMs),
		checkSetting("dedup-window", settings.DedupWindowMs),
		checkCount("disk-watermark", settings.DiskWatermarkPercent, 100),
		checkSetting("lite-subscription-timeout", settings.LiteSubscriptionTimeoutMs),
		checkSetting("txn-check-after", settings.TxnCheckAfterMs),
		checkSetting("txn-check-every", settings.TxnCheckEveryMs),
	)
}

func checkSetting(name string, millis *int64) error {
	if millis == nil {
		return nil
	}
	return CheckMillis(apipb.Code_BAD_REQUEST, name, *millis, time.Millisecond, LongestDuration)
}

func checkCount(name string, count *uint32, most uint32) error {
	if count != nil && (*count < 1 || *count > most) {
		return fault.New(apipb.Code_BAD_REQUEST, "%s is %d; use 1 to %d", name, *count, most)
	}
	return nil
}

// CheckMillis refuses a duration outside a range.
func CheckMillis(code apipb.Code, name string, millis int64, least, most time.Duration) error {
	if millis < least.Milliseconds() || millis > most.Milliseconds() {
		return fault.New(code, "%s is %s; use %s to %s", name, Millis(millis), Millis(least.Milliseconds()), Millis(most.Milliseconds()))
	}
	return nil
}

// Millis renders a duration for a message, in the largest unit that divides it.
func Millis(millis int64) string {
	for _, unit := range []struct {
		name   string
		millis int64
	}{{"d", 86_400_000}, {"h", 3_600_000}, {"m", 60_000}, {"s", 1000}} {
		if millis != 0 && millis%unit.millis == 0 {
			return fmt.Sprintf("%d%s", millis/unit.millis, unit.name)
		}
	}
	return fmt.Sprintf("%dms", millis)
}

// DefaultTopicConfig is a new topic's config. Apply fills defaults in, so a change to one
// needs a new feature level.
func DefaultTopicConfig(name string, level uint32) *apipb.TopicConfig {
	config := &apipb.TopicConfig{
		Type: apipb.TopicType_TOPIC_TYPE_MIXED.Enum(), RetentionMs: new((72 * time.Hour).Milliseconds()),
		MaxBytes: new(int64), KeepUnacked: new(level >= 3), LiteIdleMs: new(int64),
	}
	if strings.HasPrefix(name, DeadLetterPrefix) && level >= 3 {
		config.RetentionMs = new(int64)
	}
	// Clients write traces whether or not anybody reads them.
	if name == TraceTopic && level >= 3 {
		config.KeepUnacked, config.MaxBytes = new(false), new(int64(TraceTopicBytes))
	}
	return config
}

// DefaultQueues is how many queues classic clients see in a topic. Replicas must agree on it.
const DefaultQueues = 16

// QueuesOf is how many queues classic clients see in a topic with this config, which may be nil.
func QueuesOf(topic string, config *apipb.TopicConfig) uint32 {
	if strings.HasPrefix(topic, DeadLetterPrefix) {
		return cmp.Or(config.GetQueues(), 1)
	}
	return cmp.Or(config.GetQueues(), DefaultQueues)
}
