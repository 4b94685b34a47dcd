package cmdutil

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/client"
)

// shellSafeWord keeps from a shell what a sender chose to put in an id.
var shellSafeWord = regexp.MustCompile(`^[\w%|.:@=-]+$`)

// A NameSource offers names that may start with prefix, each with a description
// after a tab if it needs one. A shell has no place for an error, so on one it
// offers none.
type NameSource func(ctx context.Context, cluster *client.Client, prefix string) []string

func (env *Env) CompleteNames(source NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		cluster, err := env.connect(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer cluster.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		var matches []string
		for _, name := range source(ctx, cluster, prefix) {
			if word, _, _ := strings.Cut(name, "\t"); strings.HasPrefix(word, prefix) && shellSafeWord.MatchString(word) {
				matches = append(matches, name)
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// CompleteArgument completes a command's first argument.
func (env *Env) CompleteArgument(source NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return env.CompleteNames(source)(cmd, args, prefix)
	}
}

// CompleteWithin offers what belongs to the topic or group in the first argument.
func (env *Env) CompleteWithin(source func(owner string) NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return env.CompleteNames(source(args[0]))(cmd, args, prefix)
	}
}

// CompleteWithinTopic completes a topic, and then something of that topic's.
func (env *Env) CompleteWithinTopic(source func(topic string) NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return env.CompleteWithin(source)(cmd, args, prefix)
		}
		return env.CompleteArgument(TopicNames)(cmd, args, prefix)
	}
}

func CompleteChoices(cmd *cobra.Command, flag string, choices ...string) {
	CompleteFlag(cmd, flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// CompleteFlag does nothing for a flag that has its completion already.
func CompleteFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete)
}

// CompleteByPlaceholder gives every flag and argument that has no completion of its
// own that of its placeholder. Cobra alone would offer files for all of them.
func CompleteByPlaceholder(cmd *cobra.Command) {
	for _, flag := range OwnFlags(cmd) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		CompleteFlag(cmd, flag.Name, cobra.FixedCompletions(nil, directiveFor(placeholder)))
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
		CompleteByPlaceholder(child)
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
