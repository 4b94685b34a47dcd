package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/bench"
	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/limits"
)

const (
	defaultBenchDuration = 10 * time.Second
	// These two bound the generator's own memory.
	mostBytesInFlight    = 1 << 30
	mostMessagesInFlight = 1_000_000
)

func (a *app) benchCommand() *cobra.Command {
	return parent("bench", "Measure a cluster", a.benchSendCommand(), a.benchConsumeCommand(), a.benchTimersCommand())
}

func (a *app) benchSendCommand() *cobra.Command {
	var (
		config   bench.SendConfig
		bodySize int64
		via      string
	)
	cmd := &cobra.Command{
		Use: "send", Short: "Measure the throughput and latency of sends",
		Long: `Send random bodies as fast as they are acknowledged, then check that the topic grew
by as many. Exit 1 if a send failed or the check did. The messages stay in the topic.`,
		Example: examples("ferry bench send --in-flight 1 --count 1000", "ferry bench send --in-flight 16 --batch 100 --duration 30s --json"),
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Topic, "topic", "bench", "the topic's `NAME`; it is created if need be")
	size.flag(flags, &bodySize, "size", "1KiB", "size of each body")
	number(1, 10_000).flag(flags, &config.InFlight, "in-flight", "64", "requests outstanding at once")
	number(1, limits.Batch).flag(flags, &config.Batch, "batch", "1", "messages in each request")
	number[int64](1, math.MaxInt32).flag(flags, &config.Count, "count", "", "stop after this many messages")
	positiveDuration.flag(flags, &config.Duration, "duration", "", "stop after this long (default 10s, unless --count is given)")
	addViaFlag(cmd, &via)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		if err := checkLoad(bodySize, int64(config.Batch), int64(config.InFlight)); err != nil {
			return err
		}
		config.Size = int(bodySize)
		if config.Count == 0 && config.Duration == 0 {
			config.Duration = defaultBenchDuration
		}
		servers, err := a.benchServers(ctx, cluster, via)
		if err != nil {
			return err
		}
		return a.benchSend(ctx, servers, config)
	})
}

func addViaFlag(cmd *cobra.Command, via *string) {
	choiceFlag(cmd, via, "via", "leader", "send to the leader if it can be reached, or to the server as given", "leader", "server")
}

// benchServers returns the servers to load, in order of preference.
func (a *app) benchServers(ctx context.Context, cluster *client.Client, via string) ([]string, error) {
	if via != "leader" {
		return a.servers, nil
	}
	leader, err := bench.LeaderAddress(ctx, cluster, a.dial)
	switch {
	case err != nil:
		return nil, err
	case leader == "":
		a.note("The leader cannot be reached from here, so sends go through %s.", cluster.Address())
	case leader != a.servers[0]:
		return append([]string{leader}, a.servers...), nil
	}
	return a.servers, nil
}

func checkLoad(bodySize, batch, inFlight int64) error {
	const envelope = 64 // a message's id, time and framing
	switch requestBytes := (bodySize + envelope) * batch; {
	case bodySize < 1 || bodySize > limits.BodyBytes:
		return usagef("--size is %d bytes; a body is from 1 to %d", bodySize, limits.BodyBytes)
	case requestBytes > limits.RequestBytes:
		return usagef("a request would have %d bytes, and the limit is %d; lower --size or --batch", requestBytes, limits.RequestBytes)
	case bodySize*batch*inFlight > mostBytesInFlight || batch*inFlight > mostMessagesInFlight:
		return usagef("%d messages of %s would be in flight, and the limits are %d and %s in all; lower --in-flight",
			batch*inFlight, units.FormatSize(uint64(bodySize)), mostMessagesInFlight, units.FormatSize(mostBytesInFlight))
	}
	return nil
}

func (a *app) benchSend(ctx context.Context, servers []string, config bench.SendConfig) error {
	target, err := a.dial(servers...)
	if err != nil {
		return err
	}
	defer target.Close()
	config.Progress = func(acked int64, elapsed time.Duration) {
		a.note("%3.0fs  %d acknowledged", elapsed.Seconds(), acked)
	}
	result, err := bench.Send(ctx, target, config)
	if err != nil {
		return err
	}
	view := viewBench(config, result)
	view.Server, view.Retries = target.Address(), target.Retries()
	if a.json {
		a.out.JSON(view)
	} else {
		view.describe(a.out)
	}
	if result.Failed > 0 {
		return errors.Join(result.Verify(), fmt.Errorf("%s failed, the first with: %w", counted(result.Failed, "message"), result.FirstError))
	}
	return result.Verify()
}

type benchView struct {
	Topic             string           `json:"topic"`
	Server            string           `json:"server"`
	Size              int              `json:"size"`
	InFlight          int              `json:"in_flight"`
	Batch             int              `json:"batch"`
	Messages          int64            `json:"messages"`
	Seconds           float64          `json:"seconds"`
	MessagesPerSecond float64          `json:"messages_per_second"`
	BytesPerSecond    float64          `json:"bytes_per_second"`
	P50Ms             float64          `json:"p50_ms"`
	P90Ms             float64          `json:"p90_ms"`
	P99Ms             float64          `json:"p99_ms"`
	P999Ms            float64          `json:"p999_ms"`
	MaxMs             float64          `json:"max_ms"`
	Retries           int64            `json:"retries"`
	Errors            int64            `json:"errors"`
	ErrorsByCode      map[string]int64 `json:"errors_by_code"`
	Stored            int64            `json:"stored"`
	Verified          bool             `json:"verified"`
}

func viewBench(config bench.SendConfig, result *bench.SendResult) benchView {
	ms := func(latency time.Duration) float64 { return float64(latency.Microseconds()) / 1000 }
	rate := float64(result.Acked) / max(result.Elapsed, time.Microsecond).Seconds()
	view := benchView{
		Topic: config.Topic, Size: config.Size, InFlight: config.InFlight, Batch: config.Batch,
		Messages: result.Acked, Seconds: float64(result.Elapsed.Microseconds()) / 1e6,
		MessagesPerSecond: math.Round(rate*10) / 10, BytesPerSecond: math.Round(rate * float64(config.Size)),
		P50Ms: ms(result.P50), P90Ms: ms(result.P90), P99Ms: ms(result.P99), P999Ms: ms(result.P999), MaxMs: ms(result.Max),
		Errors: result.Failed, ErrorsByCode: map[string]int64{}, Stored: result.Stored, Verified: result.Verify() == nil,
	}
	for code, count := range result.Errors {
		view.ErrorsByCode[code.String()] = count
	}
	return view
}

func (b benchView) describe(out *output.Printer) {
	failures := fmt.Sprint(b.Errors)
	for _, code := range slices.Sorted(maps.Keys(b.ErrorsByCode)) {
		failures += fmt.Sprintf("  %s: %d", code, b.ErrorsByCode[code])
	}
	check := "failed"
	if b.Verified {
		check = "ok: the topic grew by " + counted(b.Stored, "message")
	}
	table := out.Table()
	table.Row("Target", fmt.Sprintf("topic %s at %s", b.Topic, b.Server))
	table.Row("Load", fmt.Sprintf("%s bodies, %d a request, %d in flight", units.FormatSize(uint64(b.Size)), b.Batch, b.InFlight))
	table.Row("Acknowledged", fmt.Sprintf("%s in %.2f s", counted(b.Messages, "message"), b.Seconds))
	table.Row("Throughput", fmt.Sprintf("%.0f msg/s, %s/s", b.MessagesPerSecond, units.FormatSize(uint64(b.BytesPerSecond))))
	table.Row("Latency, ms", fmt.Sprintf("p50 %.2f  p90 %.2f  p99 %.2f  p99.9 %.2f  max %.2f", b.P50Ms, b.P90Ms, b.P99Ms, b.P999Ms, b.MaxMs))
	table.Row("Retries", b.Retries)
	table.Row("Errors", failures)
	table.Row("Check", check)
	table.Print()
}
