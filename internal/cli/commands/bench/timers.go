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
	// A run keeps a bit for each timer, and a handle for each timer that it will reschedule.
	maxTimers          = 1_000_000_000
	maxRetentionTimers = 1_000_000
	maxBytes           = 1 << 40
)

var timerModes = []benchMode{
	{
		"load", "Schedule --count timers, with the keys PREFIX-N from --first, at random times over --spread.", workload.OnTopic(workload.Load),
		"topic=bench-timers count=1000000 first=0 prefix=order delay=1d spread=30d seed=1 size=100 batch=1000 in-flight=4",
	},
	{
		"cancel", "Cancel --percent of the keys of a load, evenly spread.", workload.OnTopic(workload.Cancel),
		"topic=bench-timers count=1000000 first=0 prefix=order percent=90 batch=1000 in-flight=4",
	},
	{
		"churn", "Send single timers at --rate, cancel --percent of them by key, and compare the latencies.", workload.OnTopic(workload.Churn),
		"topic=bench-timers rate=2000 duration=1m delay=30m percent=95 cancel-after=5s size=100 in-flight=256",
	},
	{
		"steady", "Have timers fall due at --rate, and measure their lateness at the consumers.", workload.OnTopic(workload.Steady),
		"topic=bench-steady rate=10000 duration=30s delay=0s consumers=4 size=100 batch=1000 in-flight=4 patience=1m",
	},
	{
		"burst", "Have --count timers fall due at one instant, beside a trickle at --rate on TOPIC-trickle.", workload.OnTopic(workload.Burst),
		"topic=bench-burst count=1000000 prefix=order rate=200 duration=10s delay=0s consumers=2 size=100 batch=1000 in-flight=4 patience=1m",
	},
	{
		"retention", "Write --times the topic's --max-bytes among far timers, hold them for --duration, then fire them.", workload.OnTopic(workload.Retention),
		"topic=bench-retention max-bytes=256MiB times=20 timer-every=4MiB delay=365d duration=15s consumers=2 size=1KiB batch=250 in-flight=4 patience=1m",
	},
}

func timersCommand(env *cmdutil.Env) *cobra.Command {
	return suiteCommand(env, &cobra.Command{
		Use: "timers", Short: "Measure timers: loading, cancelling, lateness, bursts and retention",
		Long: `Run one workload of timers and check its outcome. Exit 1 if a call or a check failed.
Lateness goes by this machine's clock. The topics stay. The modes, with their defaults:`,
		Example: cmdutil.Examples("ferry bench timers --mode load --count 10000000", "ferry bench timers --mode steady --rate 1000 --duration 10s --json"),
	}, benchSuite{timerModes, "steady", addTimerFlags, checkTimerLoad})
}

func addTimerFlags(cmd *cobra.Command, config *workload.Config) {
	flags := cmd.Flags()
	flags.StringVar(&config.Topic, "topic", "", "the topic's `NAME`; it is created if need be")
	flagtype.Number[int64](1, maxTimers).Var(flags, &config.Count, "count", "", "how many timers")
	flags.StringVar(&config.Prefix, "prefix", "", "the `TEXT` before each key's number; for burst, '' means no keys")
	flagtype.Number[int64](0, maxTimers).Var(flags, &config.First, "first", "", "the first key's number, to go on from an earlier load")
	flagtype.Number[int64](0, 1<<62).Var(flags, &config.Seed, "seed", "", "decides the random due times")
	flagtype.Duration.Var(flags, &config.Delay, "delay", "", "how far ahead timers are due; for steady and burst, 0s allows 3s and 1s for each 20,000")
	flagtype.Duration.Var(flags, &config.Spread, "spread", "", "the span of the due times")
	flagtype.Number[int64](1, 1_000_000).Var(flags, &config.Rate, "rate", "", "timers a second")
	flagtype.PositiveDuration.Var(flags, &config.Duration, "duration", "", "how long the rate is kept up, or the timers are held")
	flagtype.Number[int64](0, 100).Var(flags, &config.Percent, "percent", "", "the share of timers to cancel")
	flagtype.Duration.Var(flags, &config.CancelAfter, "cancel-after", "", "the time from a send to its cancel")
	flagtype.Size.Var(flags, &config.MaxBytes, "max-bytes", "", "the limit that the topic is given")
	flagtype.Number[int64](1, 1000).Var(flags, &config.Times, "times", "", "how many times that limit to write")
	flagtype.Size.Var(flags, &config.TimerEvery, "timer-every", "", "how much is written for each timer")
	flagtype.Number(1, limits.Batch).Var(flags, &config.Batch, "batch", "", "messages or keys in each request")
	flagtype.Number(1, 10_000).Var(flags, &config.InFlight, "in-flight", "", "requests outstanding at once")
	flagtype.Number(1, 256).Var(flags, &config.Consumers, "consumers", "", "long polls outstanding at once")
}

func checkTimerLoad(mode string, config workload.Config, bodySize int64) error {
	switch timers := config.TimerCount(); {
	case mode == "cancel":
		return nil
	case config.Rate > 0 && (timers < 1 || timers > maxTimers):
		return cmdutil.Usagef("--rate and --duration come to %d timers; a run has from 1 to %d", timers, maxTimers)
	case mode == "churn" && config.Delay <= config.CancelAfter:
		return cmdutil.Usagef("with --delay %s a timer fires before its cancel at %s; raise --delay or lower --cancel-after",
			units.FormatDuration(config.Delay), units.FormatDuration(config.CancelAfter))
	case mode == "retention" && (config.MaxBytes < 1 || config.MaxBytes > maxBytes):
		return cmdutil.Usagef("--max-bytes is %d; give from 1 byte to %s", config.MaxBytes, units.FormatSize(maxBytes))
	case mode == "retention" && (config.TimerEvery < 1 || config.TimerEvery > maxBytes || config.RetentionTimers() > maxRetentionTimers):
		return cmdutil.Usagef("--timer-every is %d bytes; give at most %s, and enough that the run has at most %d timers",
			config.TimerEvery, units.FormatSize(maxBytes), maxRetentionTimers)
	}
	return checkLoad(bodySize, int64(max(config.Batch, 1)), int64(config.InFlight))
}
