package cli

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/bench"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/limits"
)

const (
	// A run keeps a bit for each timer that it follows, and a handle for each
	// that it will move.
	mostBenchTimers = 1_000_000_000
	mostBenchPins   = 1_000_000
	mostBenchBytes  = 1 << 40
)

var timerModes = []benchMode{
	{
		"load", "Schedule --count timers, with the keys PREFIX-N from --first, at random times over --spread.", bench.OnTopic(bench.Load),
		"topic=bench-timers count=1000000 first=0 prefix=order delay=1d spread=30d seed=1 size=100 batch=1000 in-flight=4",
	},
	{
		"cancel", "Cancel --percent of the keys of a load, evenly spread.", bench.OnTopic(bench.Cancel),
		"topic=bench-timers count=1000000 first=0 prefix=order percent=90 batch=1000 in-flight=4",
	},
	{
		"churn", "Send single timers at --rate, cancel --percent of them by key, and compare the latencies.", bench.OnTopic(bench.Churn),
		"topic=bench-timers rate=2000 duration=1m delay=30m percent=95 cancel-after=5s size=100 in-flight=256",
	},
	{
		"steady", "Have timers fall due at --rate, and measure their lateness at the consumers.", bench.OnTopic(bench.Steady),
		"topic=bench-steady rate=10000 duration=30s delay=0s consumers=4 size=100 batch=1000 in-flight=4 patience=1m",
	},
	{
		"burst", "Have --count timers fall due at one instant, beside a trickle at --rate on TOPIC-trickle.", bench.OnTopic(bench.Burst),
		"topic=bench-burst count=1000000 prefix=order rate=200 duration=10s delay=0s consumers=2 size=100 batch=1000 in-flight=4 patience=1m",
	},
	{
		"retention", "Write --times the topic's --max-bytes among far timers, hold them for --duration, then fire them.", bench.OnTopic(bench.Retention),
		"topic=bench-retention max-bytes=256MiB times=20 timer-every=4MiB delay=365d duration=15s consumers=2 size=1KiB batch=250 in-flight=4 patience=1m",
	},
}

func (a *app) benchTimersCommand() *cobra.Command {
	return a.suiteCommand(&cobra.Command{
		Use: "timers", Short: "Measure timers: loading, cancelling, lateness, bursts and retention",
		Long: `Run one workload of timers and check its outcome. Exit 1 if a call or a check failed.
Lateness goes by this machine's clock. The topics stay. The modes, with their defaults:`,
		Example: examples("ferry bench timers --mode load --count 10000000", "ferry bench timers --mode steady --rate 1000 --duration 10s --json"),
	}, benchSuite{timerModes, "steady", addTimerBenchFlags, checkTimerLoad})
}

func addTimerBenchFlags(cmd *cobra.Command, config *bench.Config) {
	flags := cmd.Flags()
	flags.StringVar(&config.Topic, "topic", "", "the topic's `NAME`; it is created if need be")
	number[int64](1, mostBenchTimers).flag(flags, &config.Count, "count", "", "how many timers")
	flags.StringVar(&config.Prefix, "prefix", "", "the `TEXT` before each key's number; for burst, '' means no keys")
	number[int64](0, mostBenchTimers).flag(flags, &config.First, "first", "", "the first key's number, to go on from an earlier load")
	number[int64](0, 1<<62).flag(flags, &config.Seed, "seed", "", "decides the random due times")
	duration.flag(flags, &config.Delay, "delay", "", "how far ahead timers are due; for steady and burst, 0s allows 3s and 1s for each 20,000")
	duration.flag(flags, &config.Spread, "spread", "", "the span of the due times")
	number[int64](1, 1_000_000).flag(flags, &config.Rate, "rate", "", "timers a second")
	positiveDuration.flag(flags, &config.Duration, "duration", "", "how long the rate is kept up, or the timers are held")
	number[int64](0, 100).flag(flags, &config.Percent, "percent", "", "the share of timers to cancel")
	duration.flag(flags, &config.CancelAfter, "cancel-after", "", "the time from a send to its cancel")
	size.flag(flags, &config.MaxBytes, "max-bytes", "", "the limit that the topic is given")
	number[int64](1, 1000).flag(flags, &config.Times, "times", "", "how many times that limit to write")
	size.flag(flags, &config.TimerEvery, "timer-every", "", "how much is written for each timer")
	number(1, limits.Batch).flag(flags, &config.Batch, "batch", "", "messages or keys in each request")
	number(1, 10_000).flag(flags, &config.InFlight, "in-flight", "", "requests outstanding at once")
	number(1, 256).flag(flags, &config.Consumers, "consumers", "", "long polls outstanding at once")
}

func checkTimerLoad(mode string, config bench.Config, bodySize int64) error {
	switch timed := config.Timed(); {
	case mode == "cancel":
		return nil
	case config.Rate > 0 && (timed < 1 || timed > mostBenchTimers):
		return usagef("--rate and --duration come to %d timers; a run has from 1 to %d", timed, mostBenchTimers)
	case mode == "churn" && config.Delay <= config.CancelAfter:
		return usagef("with --delay %s a timer fires before its cancel at %s; raise --delay or lower --cancel-after",
			units.FormatDuration(config.Delay), units.FormatDuration(config.CancelAfter))
	case mode == "retention" && (config.MaxBytes < 1 || config.MaxBytes > mostBenchBytes):
		return usagef("--max-bytes is %d; give from 1 byte to %s", config.MaxBytes, units.FormatSize(mostBenchBytes))
	case mode == "retention" && (config.TimerEvery < 1 || config.TimerEvery > mostBenchBytes || config.Pins() > mostBenchPins):
		return usagef("--timer-every is %d bytes; give at most %s, and enough that the run has at most %d timers",
			config.TimerEvery, units.FormatSize(mostBenchBytes), mostBenchPins)
	}
	return checkLoad(bodySize, int64(max(config.Batch, 1)), int64(config.InFlight))
}
