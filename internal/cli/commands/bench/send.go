package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/workload"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/units"
)

func sendCommand(env *cmdutil.Env) *cobra.Command {
	var (
		config   workload.SendConfig
		bodySize int64
		via      string
	)
	cmd := &cobra.Command{
		Use: "send", Short: "Measure the throughput and latency of sends",
		Long: `Send random bodies as fast as they are acknowledged, then check that the topic grew
by as many. Exit 1 if a send failed or the check did. The messages stay in the topic.`,
		Example: cmdutil.Examples("ferry bench send --in-flight 1 --count 1000", "ferry bench send --in-flight 16 --batch 100 --duration 30s --json"),
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Topic, "topic", "bench", "the topic's `NAME`; it is created if need be")
	flagtype.Size.Var(flags, &bodySize, "size", "1KiB", "size of each body")
	flagtype.Number(1, 10_000).Var(flags, &config.InFlight, "in-flight", "64", "requests outstanding at once")
	flagtype.Number(1, limits.Batch).Var(flags, &config.Batch, "batch", "1", "messages in each request")
	flagtype.Number[int64](1, math.MaxInt32).Var(flags, &config.Count, "count", "", "stop after this many messages")
	flagtype.PositiveDuration.Var(flags, &config.Duration, "duration", "", "stop after this long (default 10s, unless --count is given)")
	addViaFlag(cmd, &via)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		if err := checkLoad(bodySize, int64(config.Batch), int64(config.InFlight)); err != nil {
			return err
		}
		config.Size = int(bodySize)
		if config.Count == 0 && config.Duration == 0 {
			config.Duration = defaultDuration
		}
		servers, err := targetServers(ctx, env, cluster, via)
		if err != nil {
			return err
		}
		return runSend(ctx, env, servers, config)
	})
}

func runSend(ctx context.Context, env *cmdutil.Env, servers []string, config workload.SendConfig) error {
	target, err := env.Dial(servers...)
	if err != nil {
		return err
	}
	defer target.Close()
	config.Progress = func(acked int64, elapsed time.Duration) {
		env.Note("%3.0fs  %d acknowledged", elapsed.Seconds(), acked)
	}
	result, err := workload.Send(ctx, target, config)
	if err != nil {
		return err
	}
	view := viewSend(config, result)
	view.Server, view.Retries = target.Address(), target.Retries()
	if env.JSON {
		env.Out.JSON(view)
	} else {
		view.describe(env.Out)
	}
	if result.Failed > 0 {
		return errors.Join(result.Verify(), fmt.Errorf("%s failed, the first with: %w", units.Count(result.Failed, "message"), result.FirstError))
	}
	return result.Verify()
}

type sendView struct {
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

	latency workload.Latency
}

func viewSend(config workload.SendConfig, result *workload.SendResult) sendView {
	latency := result.Latency
	rate := float64(result.Acked) / max(result.Elapsed, time.Microsecond).Seconds()
	view := sendView{
		Topic: config.Topic, Size: config.Size, InFlight: config.InFlight, Batch: config.Batch,
		Messages: result.Acked, Seconds: float64(result.Elapsed.Microseconds()) / 1e6,
		MessagesPerSecond: math.Round(rate*10) / 10, BytesPerSecond: math.Round(rate * float64(config.Size)),
		P50Ms: latency.P50, P90Ms: latency.P90, P99Ms: latency.P99, P999Ms: latency.P999, MaxMs: latency.Max, latency: latency,
		Errors: result.Failed, ErrorsByCode: map[string]int64{}, Stored: result.Stored, Verified: result.Verify() == nil,
	}
	for code, count := range result.Errors {
		view.ErrorsByCode[code.String()] = count
	}
	return view
}

func (b sendView) describe(out *output.Printer) {
	failures := fmt.Sprint(b.Errors)
	for _, code := range slices.Sorted(maps.Keys(b.ErrorsByCode)) {
		failures += fmt.Sprintf("  %s: %d", code, b.ErrorsByCode[code])
	}
	check := "failed"
	if b.Verified {
		check = "ok: the topic grew by " + units.Count(b.Stored, "message")
	}
	table := out.Table()
	table.Row("Target", fmt.Sprintf("topic %s at %s", b.Topic, b.Server))
	table.Row("Load", fmt.Sprintf("%s bodies, %d a request, %d in flight", units.FormatSize(uint64(b.Size)), b.Batch, b.InFlight))
	table.Row("Acknowledged", fmt.Sprintf("%s in %.2f s", units.Count(b.Messages, "message"), b.Seconds))
	table.Row("Throughput", fmt.Sprintf("%.0f msg/s, %s/s", b.MessagesPerSecond, units.FormatSize(uint64(b.BytesPerSecond))))
	table.Row("Latency, ms", b.latency)
	table.Row("Retries", b.Retries)
	table.Row("Errors", failures)
	table.Row("Check", check)
	table.Print()
}
