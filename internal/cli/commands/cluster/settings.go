package cluster

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/settings"
	"github.com/ferrymq/ferry/internal/units"
)

func parseSettings(pairs []string) (*apipb.Settings, error) {
	changes := new(apipb.Settings)
	for _, pair := range pairs {
		name, text, found := strings.Cut(pair, "=")
		if !found {
			return nil, cmdutil.Usagef("%s is not KEY=VALUE, as in max-delay=30d", fault.Quote(pair))
		}
		target, err := settings.Find(changes, name)
		if err != nil {
			return nil, cmdutil.Usage(err)
		}
		if target.Get() != nil {
			return nil, cmdutil.Usagef("%s is there twice; keep one", target.Name)
		}
		if err := target.Set(text); err != nil {
			return nil, cmdutil.Usagef("%s: %w", target.Name, err)
		}
	}
	return changes, nil
}

func setCommand(env *cmdutil.Env) *cobra.Command {
	long := "Change settings on the whole cluster, all or none, and print them. The keys:\n"
	for _, s := range settings.Of(&apipb.Settings{}) {
		long += fmt.Sprintf("\n  %-26s %s", s.Name, s.Meaning)
	}
	return env.Online(&cobra.Command{
		Use: "set KEY=VALUE...", Short: "Change replicated settings",
		Long:    long,
		Example: cmdutil.Examples("ferry cluster set auto-create=false max-delay=30d"),
		ValidArgsFunction: func(_ *cobra.Command, _ []string, prefix string) (keys []string, _ cobra.ShellCompDirective) {
			if strings.HasPrefix(prefix, "auto-create=") {
				return []string{"auto-create=true", "auto-create=false"}, cobra.ShellCompDirectiveNoFileComp
			}
			for _, name := range settings.Names() {
				keys = append(keys, name+"=")
			}
			return keys, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
		},
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		changes, err := parseSettings(args)
		if err != nil {
			return err
		}
		current, err := cluster.SetSettings(ctx, changes)
		if err == nil {
			printSettings(env, settings.Of(current))
		}
		return err
	})
}

func getCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "get [KEY]", Short: "Print the replicated settings, or one's value",
		Example:           cmdutil.Examples("ferry cluster get", "ferry cluster get max-delay"),
		ValidArgsFunction: cobra.FixedCompletions(settings.Names(), cobra.ShellCompDirectiveNoFileComp),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if len(args) > 0 {
			if _, err := settings.Find(&apipb.Settings{}, args[0]); err != nil {
				return cmdutil.Usage(err)
			}
		}
		current, err := cluster.GetSettings(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		if len(args) == 0 {
			printSettings(env, settings.Shown(current))
			return nil
		}
		one, err := settings.Find(current, args[0])
		if err == nil {
			env.Report(map[string]any{one.Name: one.Get()}, "%v", one.Get())
		}
		if one.Name == "dedup-window" && current.DedupHeldMs != nil {
			env.Note("At this rate of sends it holds for only %s.", units.FormatAge(*current.DedupHeldMs))
		}
		return err
	})
}

func printSettings(env *cmdutil.Env, shown []settings.Setting) {
	table := env.Out.Table("SETTING", "VALUE", "MEANING")
	for _, s := range shown {
		table.Row(s.Name, s.Get(), s.Meaning)
	}
	if env.JSON {
		env.Out.JSON(settings.Values(shown))
	} else {
		table.Print()
	}
}
