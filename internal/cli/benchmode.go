package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/bench"
	"github.com/ferrymq/ferry/internal/cli/client"
)

// A benchMode is a workload of `bench timers` or `bench consume`.
type benchMode struct {
	name, about string
	run         bench.Mode
	// flags are those that it takes, as NAME=DEFAULT.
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

// complete gives the mode's flags their defaults, and refuses those of others.
func (m benchMode) complete(cmd *cobra.Command) error {
	defaults := m.defaults()
	for _, flag := range ownFlags(cmd) {
		switch initial, takes := defaults[flag.Name]; {
		case takes && !flag.Changed:
			if err := flag.Value.Set(initial); err != nil {
				return err
			}
		case !takes && flag.Changed && flag.Name != "mode" && flag.Name != "via":
			return usagef("--mode %s takes no --%s; it takes --%s", m.name, flag.Name, strings.Join(slices.Sorted(maps.Keys(defaults)), ", --"))
		}
	}
	return nil
}

// A benchSuite is a command's modes, and what they share.
type benchSuite struct {
	modes    []benchMode
	initial  string
	addFlags func(cmd *cobra.Command, config *bench.Config)
	check    func(mode string, config bench.Config, bodySize int64) error
}

// suiteCommand completes a command with a suite's flags, help and action.
func (a *app) suiteCommand(cmd *cobra.Command, suite benchSuite) *cobra.Command {
	var (
		config    bench.Config
		bodySize  int64
		name, via string
		names     []string
	)
	for _, mode := range suite.modes {
		names = append(names, mode.name)
		cmd.Long += fmt.Sprintf("\n\n%s: %s\n  --%s", mode.name, mode.about, strings.ReplaceAll(mode.flags, " ", " --"))
	}
	choiceFlag(cmd, &name, "mode", suite.initial, "the workload: "+strings.Join(names, ", "), names...)
	suite.addFlags(cmd, &config)
	size.flag(cmd.Flags(), &bodySize, "size", "", "size of each body")
	positiveDuration.flag(cmd.Flags(), &config.Patience, "patience", "", "how long to wait for what is overdue")
	addViaFlag(cmd, &via)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		mode := suite.modes[slices.Index(names, name)]
		if err := mode.complete(cmd); err != nil {
			return err
		}
		if err := suite.check(mode.name, config, bodySize); err != nil {
			return err
		}
		config.Size = int(bodySize)
		servers, err := a.benchServers(ctx, cluster, via)
		if err != nil {
			return err
		}
		if mode.name == "idle" {
			// With another server to turn to, each long call checks on its own every second.
			servers = servers[:1]
		}
		return a.runMode(ctx, servers, mode, config)
	})
}

func (a *app) runMode(ctx context.Context, servers []string, mode benchMode, config bench.Config) error {
	target, err := a.dial(servers...)
	if err != nil {
		return err
	}
	defer target.Close()
	// A run can take minutes, so even with --json it shows that it is alive.
	config.Progress = func(elapsed time.Duration, status string) {
		a.notes.Linef("%3.0fs  %s", elapsed.Seconds(), status)
		_ = a.notes.Flush()
	}
	measured, err := bench.Run(ctx, target, mode.run, config)
	if len(measured) == 0 {
		return err
	}
	report := slices.Concat(
		bench.Report{{Name: "mode", Value: mode.name}, {Name: "topic", Value: config.Topic}, {Name: "server", Value: target.Address()}},
		measured, bench.Report{{Name: "retries", Value: target.Retries()}, {Name: "verified", Value: err == nil}})
	object, table := map[string]any{}, a.out.Table()
	for _, figure := range report {
		object[figure.Name] = figure.Value
		table.Row(strings.ReplaceAll(figure.Name, "_", " "), figure.Value)
	}
	if a.json {
		a.out.JSON(object)
	} else {
		table.Print()
	}
	return err
}
