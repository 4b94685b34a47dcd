package cli

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/client"
)

func (a *app) completionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	return a.offline(&cobra.Command{
		Use: "completion SHELL", Short: "Print a completion script for bash, zsh, fish or powershell",
		Long: `Print a script that completes commands, flags and their values, and asks the cluster
for names. Load it from your shell's start-up file. For bash it needs bash-completion.`,
		Example:   examples("source <(ferry completion bash)", "source <(ferry completion zsh)", "ferry completion fish > ~/.config/fish/completions/ferry.fish"),
		Args:      arguments,
		ValidArgs: shells,
		RunE: a.run(func(cmd *cobra.Command, args []string) error {
			shell, err := oneOf(shells...).parse(args[0])
			if err != nil {
				return usageError{err}
			}
			switch root, out := cmd.Root(), cmd.OutOrStdout(); shell {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenPowerShellCompletionWithDesc(out)
			}
		}),
	})
}

// plainWord keeps from a shell what a sender chose to put in an id.
var plainWord = regexp.MustCompile(`^[\w%|.:@=-]+$`)

// A nameSource offers names that may start with prefix, each with a description
// after a tab if it needs one. A shell has no place for an error, so on one it
// offers none.
type nameSource func(ctx context.Context, cluster *client.Client, prefix string) []string

func (a *app) completeNames(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		cluster, err := a.connect(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer cluster.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		var matches []string
		for _, name := range source(ctx, cluster, prefix) {
			if word, _, _ := strings.Cut(name, "\t"); strings.HasPrefix(word, prefix) && plainWord.MatchString(word) {
				matches = append(matches, name)
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeArgument completes a command's first argument.
func (a *app) completeArgument(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeNames(source)(cmd, args, prefix)
	}
}

// completeWithin offers what belongs to the topic or group in the first argument.
func (a *app) completeWithin(source func(owner string) nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeNames(source(args[0]))(cmd, args, prefix)
	}
}

// completeWithinTopic completes a topic, and then something of that topic's.
func (a *app) completeWithinTopic(source func(topic string) nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return a.completeWithin(source)(cmd, args, prefix)
		}
		return a.completeArgument(topicNames)(cmd, args, prefix)
	}
}

// choiceFlag adds a flag that takes one of a few words, and completes them.
func choiceFlag(cmd *cobra.Command, target *string, name, initial, usage string, choices ...string) {
	oneOf(choices...).flag(cmd.Flags(), target, name, initial, usage)
	completeChoices(cmd, name, choices...)
}

func completeChoices(cmd *cobra.Command, flag string, choices ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// completeFlag does nothing for a flag that has its completion already.
func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete)
}

// completeByPlaceholder gives every flag and argument that has no completion of its
// own that of its placeholder. Cobra alone would offer files for all of them.
func completeByPlaceholder(cmd *cobra.Command) {
	for _, flag := range ownFlags(cmd) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		completeFlag(cmd, flag.Name, cobra.FixedCompletions(nil, directiveFor(placeholder)))
	}
	if cmd.ValidArgs == nil && !cmd.HasSubCommands() {
		own, placeholders := cmd.ValidArgsFunction, strings.Fields(cmd.Use)[1:]
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			directive := cobra.ShellCompDirectiveNoFileComp
			if len(args) < len(placeholders) {
				directive = directiveFor(strings.Trim(placeholders[len(args)], "[]."))
			}
			if own != nil && directive == cobra.ShellCompDirectiveNoFileComp {
				return own(cmd, args, prefix)
			}
			return nil, directive
		}
	}
	for _, child := range cmd.Commands() {
		completeByPlaceholder(child)
	}
}

func directiveFor(placeholder string) cobra.ShellCompDirective {
	switch placeholder {
	case "FILE":
		return cobra.ShellCompDirectiveDefault
	case "DIR":
		return cobra.ShellCompDirectiveFilterDirs
	}
	return cobra.ShellCompDirectiveNoFileComp
}

func (a *app) addTopicFlag(cmd *cobra.Command, topic *string, usage string) {
	nonEmpty("TOPIC", "the name is empty; give one from `ferry topic list`").flag(cmd.Flags(), topic, "topic", "", usage)
	completeFlag(cmd, "topic", a.completeNames(topicNames))
}

func (a *app) addGroupFlag(cmd *cobra.Command, group *string) {
	cmd.Flags().StringVarP(group, "group", "g", "", "the consumer group's `NAME` (required)")
	completeFlag(cmd, "group", a.completeNames(groupNames))
}

func (a *app) completeLiteTopicFlag(cmd *cobra.Command) {
	completeFlag(cmd, "lite-topic", a.completeWithin(liteNames))
}
