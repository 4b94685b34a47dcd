package cmdutil

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/adminclient"
)

// shellSafeWord matches completions that are safe to hand to a shell. Senders choose ids, so an id
// may hold metacharacters.
var shellSafeWord = regexp.MustCompile(`^[\w%|.:@=-]+$`)

// A NameSource returns completion candidates for prefix, each with an optional description after a
// tab. It returns none on an error, which a shell could not show.
type NameSource func(ctx context.Context, cluster *adminclient.Client, prefix string) []string

// CompleteNames completes a value with names from the cluster.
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

// CompleteWithin completes names that belong to the topic or group in the first argument.
func (env *Env) CompleteWithin(source func(owner string) NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return env.CompleteNames(source(args[0]))(cmd, args, prefix)
	}
}

// CompleteWithinTopic completes the first argument as a topic, and the second as a name within
// that topic.
func (env *Env) CompleteWithinTopic(source func(topic string) NameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return env.CompleteWithin(source)(cmd, args, prefix)
		}
		return env.CompleteArgument(TopicNames)(cmd, args, prefix)
	}
}

// CompleteChoices completes a flag from a fixed list.
func CompleteChoices(cmd *cobra.Command, flag string, choices ...string) {
	CompleteFlag(cmd, flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// CompleteFlag registers a flag's completion, unless the flag already has one.
func CompleteFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, complete)
}

// CompleteByPlaceholder gives the remaining flags and arguments of cmd and its subcommands a
// completion by their placeholder: files for FILE, folders for DIR, and otherwise nothing. By
// default cobra offers files for all of them.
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
