package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// A setting is one field of apipb.Settings. The set function parses whatever get returns.
type setting struct {
	name, meaning string
	set           func(text string) error
	get           func() any
}

func settingsOf(s *apipb.Settings) []setting {
	duration := func(name string, field **int64, meaning string) setting {
		return newSetting(name, meaning, field, flagtype.PositiveMillis, func(ms int64) any { return units.FormatMillis(ms) })
	}
	return []setting{
		newSetting("auto-create", "make an unknown topic or group on first use", &s.AutoCreate, flagtype.Bool, func(on bool) any { return on }),
		duration("max-delay", &s.MaxDelayMs, "the furthest ahead that a message may be due"),
		duration("cancel-memory", &s.CancelMemoryMs, "how long a repeated cancel still gets OK"),
		duration("dedup-window", &s.DedupWindowMs, "how long a repeated send is stored once"),
		newSetting("disk-watermark", "how full the disks may get before sends are refused", &s.DiskWatermarkPercent,
			flagtype.New("PERCENT", parsePercent), func(percent uint32) any { return fmt.Sprintf("%d%%", percent) }),
		duration("lite-subscription-timeout", &s.LiteSubscriptionTimeoutMs, "how long a silent client keeps its lite topics"),
		duration("txn-check-after", &s.TxnCheckAfterMs, "the age at which an open transaction is first checked"),
		duration("txn-check-every", &s.TxnCheckEveryMs, "the time between later checks"),
	}
}

func newSetting[T any](name, meaning string, field **T, values flagtype.Type[T], show func(T) any) setting {
	return setting{
		name: name, meaning: meaning,
		set: func(text string) error {
			value, err := values.Parse(text)
			*field = &value
			return err
		},
		get: func() any {
			if *field == nil {
				return nil
			}
			return show(**field)
		},
	}
}

func parsePercent(text string) (uint32, error) {
	return flagtype.Number[uint32](1, 100).Parse(strings.TrimSuffix(text, "%"))
}

func settingNames() (names []string) {
	for _, s := range settingsOf(&apipb.Settings{}) {
		names = append(names, s.name)
	}
	return names
}

func findSetting(settings *apipb.Settings, name string) (setting, error) {
	position := slices.Index(settingNames(), strings.ToLower(strings.ReplaceAll(name, "_", "-")))
	if position < 0 {
		return setting{}, cmdutil.Usagef("unknown setting %s; the settings are %s", fault.Quote(name), strings.Join(settingNames(), ", "))
	}
	return settingsOf(settings)[position], nil
}

func parseSettings(pairs []string) (*apipb.Settings, error) {
	changes := new(apipb.Settings)
	for _, pair := range pairs {
		name, text, found := strings.Cut(pair, "=")
		if !found {
			return nil, cmdutil.Usagef("%s is not KEY=VALUE, as in max-delay=30d", fault.Quote(pair))
		}
		target, err := findSetting(changes, name)
		if err != nil {
			return nil, err
		}
		if target.get() != nil {
			return nil, cmdutil.Usagef("%s is there twice; keep one", target.name)
		}
		if err := target.set(text); err != nil {
			return nil, cmdutil.Usagef("%s: %w", target.name, err)
		}
	}
	return changes, nil
}

func setCommand(env *cmdutil.Env) *cobra.Command {
	long := "Change settings on the whole cluster, all or none, and print them. The keys:\n"
	for _, s := range settingsOf(&apipb.Settings{}) {
		long += fmt.Sprintf("\n  %-26s %s", s.name, s.meaning)
	}
	return env.Online(&cobra.Command{
		Use: "set KEY=VALUE...", Short: "Change replicated settings",
		Long:    long,
		Example: cmdutil.Examples("ferry cluster set auto-create=false max-delay=30d"),
		ValidArgsFunction: func(_ *cobra.Command, _ []string, prefix string) (keys []string, _ cobra.ShellCompDirective) {
			if strings.HasPrefix(prefix, "auto-create=") {
				return []string{"auto-create=true", "auto-create=false"}, cobra.ShellCompDirectiveNoFileComp
			}
			for _, name := range settingNames() {
				keys = append(keys, name+"=")
			}
			return keys, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
		},
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		changes, err := parseSettings(args)
		if err != nil {
			return err
		}
		settings, err := cluster.SetSettings(ctx, changes)
		if err == nil {
			printSettings(env, settingsOf(settings))
		}
		return err
	})
}

func getCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "get [KEY]", Short: "Print the replicated settings, or one's value",
		Example:           cmdutil.Examples("ferry cluster get", "ferry cluster get max-delay"),
		ValidArgsFunction: cobra.FixedCompletions(settingNames(), cobra.ShellCompDirectiveNoFileComp),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if len(args) > 0 {
			if _, err := findSetting(&apipb.Settings{}, args[0]); err != nil {
				return err
			}
		}
		settings, err := cluster.GetSettings(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		if len(args) == 0 {
			shown := settingsOf(settings)
			if settings.DedupHeldMs != nil {
				shown = append(shown, setting{name: "dedup-held", meaning: "how much of dedup-window holds now", get: func() any { return units.FormatAge(*settings.DedupHeldMs) }})
			}
			printSettings(env, shown)
			return nil
		}
		one, err := findSetting(settings, args[0])
		if err == nil {
			env.Report(map[string]any{one.name: one.get()}, "%v", one.get())
		}
		if one.name == "dedup-window" && settings.DedupHeldMs != nil {
			env.Note("At this rate of sends it holds for only %s.", units.FormatAge(*settings.DedupHeldMs))
		}
		return err
	})
}

func printSettings(env *cmdutil.Env, settings []setting) {
	values, table := map[string]any{}, env.Out.Table("SETTING", "VALUE", "MEANING")
	for _, s := range settings {
		values[s.name] = s.get()
		table.Row(s.name, s.get(), s.meaning)
	}
	if env.JSON {
		env.Out.JSON(values)
	} else {
		table.Print()
	}
}
