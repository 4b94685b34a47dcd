package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/workload"
)

// A benchMode is a workload of `bench timers` or `bench consume`.
type benchMode struct {
	name, summary string
	run           workload.Mode
	// flags lists the flags that the mode takes, as NAME=DEFAULT.
	flags string
}

func (m benchMode) defaults() map[string]string {
	defaults := map[string]string{}
	for pair := range strings.FieldsSeq(m.flags) {
		name, value, _ := strings.Cut(pair, "=")
		defaults[name] = value
	}
	return defaults
}

// applyDefaults sets the mode's unset flags to its defaults, and rejects the flags of other modes.
func (m benchMode) applyDefaults(cmd *cobra.Command) error {
	defaults := m.defaults()
	for _, flag := range cmdutil.OwnFlags(cmd) {
		switch defaultValue, takes := defaults[flag.Name]; {
		case takes && !flag.Changed:
			if err := flag.Value.Set(defaultValue); err != nil {
				return err
			}
		case !takes && flag.Changed && flag.Name != "mode" && flag.Name != "via":
			return cmdutil.Usagef("--mode %s takes no --%s; it takes --%s", m.name, flag.Name, strings.Join(slices.Sorted(maps.Keys(defaults)), ", --"))
		}
	}
	return nil
}

// A benchSuite is a command's modes, and what they share.
type benchSuite struct {
	modes       []benchMode
	defaultMode string
	addFlags    func(cmd *cobra.Command, config *workload.Config)
	check       func(mode string, config workload.Config, bodySize int64) error
}

// suiteCommand adds a suite's flags, help and action to cmd.
func suiteCommand(env *cmdutil.Env, cmd *cobra.Command, suite benchSuite) *cobra.Command {
	var (
		config    workload.Config
		bodySize  int64
		name, via string
		names     []string
	)
	for _, mode := range suite.modes {
		names = append(names, mode.name)
		cmd.Long += fmt.Sprintf("\n\n%s: %s\n  --%s", mode.name, mode.summary, strings.ReplaceAll(mode.flags, " ", " --"))
	}
	cmdutil.ChoiceFlag(cmd, &name, "mode", suite.defaultMode, "the workload: "+strings.Join(names, ", "), names...)
	suite.addFlags(cmd, &config)
	flagtype.Size.Var(cmd.Flags(), &bodySize, "size", "", "size of each body")
	flagtype.PositiveDuration.Var(cmd.Flags(), &config.StallTimeout, "patience", "", "how long to wait for what is overdue")
	addViaFlag(cmd, &via)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		mode := suite.modes[slices.Index(names, name)]
		if err := mode.applyDefaults(cmd); err != nil {
			return err
		}
		if err := suite.check(mode.name, config, bodySize); err != nil {
			return err
		}
		config.Size = int(bodySize)
		servers, err := targetServers(ctx, env, cluster, via)
		if err != nil {
			return err
		}
		if mode.name == "idle" {
			// With several servers, the client would health-check every long poll once a second.
			servers = servers[:1]
		}
		return runMode(ctx, env, servers, mode, config)
	})
}

func runMode(ctx context.Context, env *cmdutil.Env, servers []string, mode benchMode, config workload.Config) error {
	target, err := env.Dial(servers...)
	if err != nil {
		return err
	}
	defer target.Close()
	// A run can take minutes, so progress is shown even with --json.
	config.Progress = func(elapsed time.Duration, status string) {
		env.Notes.Linef("%3.0fs  %s", elapsed.Seconds(), status)
		_ = env.Notes.Flush()
	}
	measured, err := workload.Run(ctx, target, mode.run, config)
	if len(measured) == 0 {
		return err
	}
	report := slices.Concat(
		workload.Report{{Name: "mode", Value: mode.name}, {Name: "topic", Value: config.Topic}, {Name: "server", Value: target.Address()}},
		measured, workload.Report{{Name: "retries", Value: target.Retries()}, {Name: "verified", Value: err == nil}})
	object, table := map[string]any{}, env.Out.Table()
	for _, metric := range report {
		object[metric.Name] = metric.Value
		table.Row(strings.ReplaceAll(metric.Name, "_", " "), metric.Value)
	}
	if env.JSON {
		env.Out.JSON(object)
	} else {
		table.Print()
	}
	return err
}
