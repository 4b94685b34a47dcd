// Package apply implements `ferry export` and `ferry apply`. Apply reads the cluster, plans the
// calls that would make it match a file, has the cluster check them all, and only then makes them.
package apply

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry apply`.
func Command(env *cmdutil.Env) *cobra.Command {
	var dryRun, prune, confirmed bool
	cmd := &cobra.Command{
		Use: "apply FILE", SuggestFor: []string{"sync"}, Short: "Make the settings, topics, groups and schedules match a file",
		Long: `Create and update what a TOML file describes, and print the diff; - is stdin. "ferry export"
writes such a file. A key that is left out keeps its value, or at first gets the default.

The cluster checks every change before the first is made, so a bad file changes nothing.
Nothing is deleted without --prune --yes, and --prune takes only a file that has [end].`,
		Example: cmdutil.Examples("ferry apply cluster.toml --dry-run", "ferry apply cluster.toml", "ferry apply cluster.toml --prune --yes"),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the file and print the diff, but change nothing")
	cmd.Flags().BoolVar(&prune, "prune", false, "also delete what the file does not list, with its messages")
	cmdutil.AddYesFlag(cmd, &confirmed)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if prune && !confirmed && !dryRun {
			return cmdutil.Usagef("--prune deletes what the file does not list, with its messages, for good; see what with --dry-run, and add --yes to go ahead")
		}
		path, err := flagtype.InputPath.Parse(args[0])
		if err != nil {
			return cmdutil.Usage(err)
		}
		plan, err := prepare(ctx, env, cluster, path, prune)
		if err != nil {
			return fmt.Errorf("%w\nNothing was changed.", err) //nolint:revive,staticcheck // it ends with a sentence of its own
		}
		if !env.JSON {
			for _, found := range plan.diff {
				found.print(env.Out)
			}
		}
		if !dryRun {
			// The diff is the only record of what is about to go.
			if err := env.Out.Flush(); err != nil {
				return err
			}
			progress := env.Progress("applying", units.FormatNumber)
			err := plan.run(ctx, cluster, progress)
			if progress.Close(); err != nil {
				return err
			}
		}
		env.Report(map[string]any{"dry_run": dryRun, "changes": views.OrEmpty(plan.diff), "unlisted": plan.unlisted}, "%s", summary(plan.diff, dryRun))
		if err := env.Out.Flush(); err != nil || plan.unlisted == 0 {
			return err
		}
		env.Note("The cluster also has %s that the file does not list. `--prune --dry-run` shows what.", units.Count(plan.unlisted, "thing"))
		return nil
	})
}

// prepare returns a plan in which neither this program nor the cluster has found a fault.
func prepare(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, path string, prune bool) (*plan, error) {
	raw, err := cmdutil.ReadInput(ctx, env, path, readAll)
	if err != nil {
		return nil, err
	}
	name := cmdutil.InputName(path)
	file, err := clusterfile.Read(name, raw)
	switch {
	case err != nil:
		return nil, err
	case prune && file.Partial:
		return nil, fmt.Errorf("%s: it was exported by a user who may not see the whole cluster, so --prune could delete the rest; export it as a user who sees all, or leave out --prune", name)
	case prune && !file.Ended:
		return nil, fmt.Errorf("%s: it has no [end], so it may have been cut short, and --prune would delete what is missing; if it is whole, add [end] as its last line", name)
	}
	live, err := readCluster(ctx, cluster)
	if err != nil {
		return nil, err
	}
	plan := newPlan(file, live, prune)
	if err := plan.check(ctx, cluster); err != nil {
		return nil, err
	}
	return plan, plan.problems.Err(name)
}

func readAll(input io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(input, limits.FileBytes+1))
	if len(raw) > limits.FileBytes {
		return nil, errors.New("it is over the limit of " + units.FormatSize(limits.FileBytes) + "; split it, and apply each part")
	}
	return raw, err
}
