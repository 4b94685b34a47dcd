package cmdutil

import (
	"math"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/units"
)

// ChoiceFlag adds a flag that takes one of a few words, and completes them.
func ChoiceFlag(cmd *cobra.Command, target *string, name, defaultValue, usage string, choices ...string) {
	flagtype.OneOf(choices...).Var(cmd.Flags(), target, name, defaultValue, usage)
	CompleteChoices(cmd, name, choices...)
}

// AddTopicFlag adds --topic, with completion.
func (env *Env) AddTopicFlag(cmd *cobra.Command, topic *string, usage string) {
	flagtype.NonEmpty("TOPIC", "the name is empty; give one from `ferry topic list`").Var(cmd.Flags(), topic, "topic", "", usage)
	CompleteFlag(cmd, "topic", env.CompleteNames(TopicNames))
}

// AddGroupFlag adds --group, with completion.
func (env *Env) AddGroupFlag(cmd *cobra.Command, group *string) {
	cmd.Flags().StringVarP(group, "group", "g", "", "the consumer group's `NAME` (required)")
	CompleteFlag(cmd, "group", env.CompleteNames(GroupNames))
}

// CompleteLiteTopicFlag completes --lite-topic within the topic in the first argument.
func (env *Env) CompleteLiteTopicFlag(cmd *cobra.Command) {
	CompleteFlag(cmd, "lite-topic", env.CompleteWithin(LiteNames))
}

// OwnFlags returns a command's flags, without those it inherits.
func OwnFlags(cmd *cobra.Command) []*pflag.Flag {
	var flags []*pflag.Flag
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" {
			flags = append(flags, flag)
		}
	})
	return flags
}

// RequireChange refuses an update that names nothing to change.
func RequireChange(cmd *cobra.Command) error {
	var names []string
	for _, flag := range OwnFlags(cmd) {
		if flag.Changed {
			return nil
		}
		names = append(names, "--"+flag.Name)
	}
	return Usagef("say what to change: %s", strings.Join(names, ", "))
}

// AddClientIDFlag adds --client, which selects one client of a broadcast group.
func AddClientIDFlag(cmd *cobra.Command, clientID *string, usage string) {
	flagtype.NonEmpty("ID", "it is empty; give a client id").Var(cmd.Flags(), clientID, "client", "", usage)
}

// AddYesFlag adds --yes, which confirms a destructive command.
func AddYesFlag(cmd *cobra.Command, confirmed *bool) {
	cmd.Flags().BoolVarP(confirmed, "yes", "y", false, "confirm; this cannot be undone")
}

// AddLimitFlag adds --limit to a list command.
func AddLimitFlag(cmd *cobra.Command, limit *int) {
	flagtype.Number(0, math.MaxInt32).Var(cmd.Flags(), limit, "limit", "", "print at most this many (default all)")
}

// CheckRange refuses a --from that is after --to.
func CheckRange(from, to *int64) error {
	if from != nil && to != nil && *from > *to {
		return Usagef("--from %s is after --to %s; swap them", units.FormatTime(*from), units.FormatTime(*to))
	}
	return nil
}

// NotBoth refuses two flags that contradict each other.
func NotBoth(cmd *cobra.Command, first, second string) error {
	if cmd.Flags().Changed(first) && cmd.Flags().Changed(second) {
		return Usagef("give --%s or --%s, not both", first, second)
	}
	return nil
}
