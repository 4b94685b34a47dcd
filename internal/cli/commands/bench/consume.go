package bench

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/workload"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/units"
)

const (
	// A run keeps two bits for each message.
	maxMessages = 1_000_000_000
	// The polls share one HTTP/2 connection, and must leave some streams for other calls.
	maxPolls = 16_000
)

var consumeModes = []benchMode{
	{
		"drain", "Fill a topic with --count messages, then receive and ack them all.", workload.OnTopic(workload.Drain),
		"topic=bench-consume count=100000 consumers=4 size=100 batch=1000 in-flight=4 patience=1m",
	},
	{
		"lite", "Send to --count lite topics, a message each, against the same to one topic. Read a --sample.", workload.Lite,
		"topic=bench-lite count=1000000 sample=1000 consumers=1 size=100 batch=1000 in-flight=4 patience=1m keep=false",
	},
	{
		"holes", "Ack every second of --count messages (--phase ack); exactly the rest must return (--phase check).", workload.Holes,
		"topic=bench-holes count=1000000 phase=both invisible=0s consumers=4 size=100 batch=1000 in-flight=4 patience=1m keep=false",
	},
	{
		"stuck", "Drain --count message groups, with and without a stuck one that has --behind messages waiting.", workload.Stuck,
		"topic=bench-stuck count=100000 behind=100000 rounds=3 consumers=4 size=100 batch=1000 in-flight=4 patience=1m keep=false",
	},
	{
		"backoff", "Put --count messages in back-off across --groups, and compare --sends before and after.", workload.Backoff,
		"topic=bench-backoff count=1000000 groups=5000 hold=nack sends=500000 consumers=256 size=100 batch=1000 in-flight=4 keep=false",
	},
	{
		"idle", "Keep --count long polls waiting across --groups for --duration, and count the Raft entries.", workload.Idle,
		"topic=bench-idle count=5000 groups=100 wait=20s duration=30s size=100 batch=1 in-flight=1 patience=1m keep=false",
	},
}

func consumeCommand(env *cmdutil.Env) *cobra.Command {
	return suiteCommand(env, &cobra.Command{
		Use: "consume", Short: "Measure consumers: draining, lite topics, acks with holes, FIFO, back-off and idle polls",
		Long: `Run one workload of consumers and check its outcome. Exit 1 if a call or a check failed.
A ratio is the rate over that of a baseline in the same run. The topic of drain stays.
The other modes make their own topics and groups, named after --topic, and delete them
unless given --keep. The modes, with their defaults:`,
		Example: cmdutil.Examples("ferry bench consume", "ferry bench consume --mode stuck --count 10000 --behind 10000 --json"),
	}, benchSuite{consumeModes, "drain", addConsumeFlags, checkConsumeLoad})
}

func addConsumeFlags(cmd *cobra.Command, config *workload.Config) {
	flags := cmd.Flags()
	flags.StringVar(&config.Topic, "topic", "", "the topic's `NAME`")
	flagtype.Number[int64](1, maxMessages).Var(flags, &config.Count, "count", "", "how many messages, lite topics, message groups or polls")
	flagtype.Number[int64](1, limits.Batch).Var(flags, &config.Sample, "sample", "", "how many lite topics to subscribe to")
	cmdutil.ChoiceFlag(cmd, &config.Phase, "phase", "", "ack, check or both; nodes can be killed between ack and check", "ack", "check", "both")
	flagtype.Duration.Var(flags, &config.Invisible, "invisible", "", "when unacked messages return; 0s allows 2s and 1s for each 20,000")
	flagtype.Number[int64](1, maxMessages).Var(flags, &config.Behind, "behind", "", "messages behind the stuck one")
	flagtype.Number[int64](1, 100).Var(flags, &config.Rounds, "rounds", "", "how often each topic is drained")
	flagtype.Number[int64](1, limits.Groups).Var(flags, &config.Groups, "groups", "", "how many consumer groups")
	cmdutil.ChoiceFlag(cmd, &config.Hold, "hold", "", "nack fails each message as a push consumer, a call each; lease only receives it for 12h", "nack", "lease")
	flagtype.Number[int64](1, maxMessages).Var(flags, &config.Sends, "sends", "", "messages in each measure of the send rate")
	flagtype.PositiveDuration.Var(flags, &config.Wait, "wait", "", "how long each poll waits before it is made again")
	flagtype.PositiveDuration.Var(flags, &config.Duration, "duration", "", "how long the polls are watched")
	flagtype.Number(1, limits.Batch).Var(flags, &config.Batch, "batch", "", "messages in each send, receive and ack")
	flagtype.Number(1, 10_000).Var(flags, &config.InFlight, "in-flight", "", "sends outstanding at once")
	flagtype.Number(1, 1024).Var(flags, &config.Consumers, "consumers", "", "consumers at work at once")
	flags.BoolVar(&config.Keep, "keep", false, "leave the run's topics and groups in place")
}

func checkConsumeLoad(mode string, config workload.Config, bodySize int64) error {
	switch {
	case mode == "holes" && config.Count < 2:
		return cmdutil.Usagef("--count is %d; give at least 2, so that one is left unacked", config.Count)
	case config.Invisible != 0 && (config.Invisible < limits.ShortestInvisible || config.Invisible > limits.LongestInvisible):
		return cmdutil.Usagef("--invisible is %s; give from %s to %s", units.FormatDuration(config.Invisible),
			units.FormatDuration(limits.ShortestInvisible), units.FormatDuration(limits.LongestInvisible))
	case mode == "backoff" && config.Count%config.Groups != 0:
		return cmdutil.Usagef("--count %d is not a multiple of --groups %d; each group holds back the same messages, so change one", config.Count, config.Groups)
	case mode == "idle" && config.Count > maxPolls:
		return cmdutil.Usagef("--count is %d polls, and the limit is %d; start several runs, each with its own --topic", config.Count, maxPolls)
	case config.Wait > limits.LongestPoll:
		return cmdutil.Usagef("--wait is %s; a poll waits at most %s", units.FormatDuration(config.Wait), units.FormatDuration(limits.LongestPoll))
	}
	return checkLoad(bodySize, int64(config.Batch), int64(config.InFlight))
}
