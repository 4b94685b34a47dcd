package cmdutil

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
)

// Parent returns a command that only groups subcommands, and shows the first example of each. A
// missing or unknown subcommand is an error; by default cobra prints help and exits with 0.
func Parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		// Report a mistyped subcommand, not its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return UnknownCommand(cmd, args[0])
			}
			return fmt.Errorf("give a command: %s", strings.Join(CommandNames(cmd), ", "))
		},
	}
	cmd.AddCommand(children...)
	var firsts []string
	for _, child := range children {
		if first, _, _ := strings.Cut(child.Example, "\n"); first != "" {
			firsts = append(firsts, first)
		}
	}
	cmd.Example = strings.Join(firsts, "\n")
	return cmd
}

// CommandNames returns the names of cmd's visible subcommands.
func CommandNames(cmd *cobra.Command) (names []string) {
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return names
}

// UnknownCommand returns the error for an unknown subcommand of cmd, with suggestions.
func UnknownCommand(cmd *cobra.Command, name string) error {
	var suggestions []string
	if near := cmd.SuggestionsFor(name); len(near) > 0 {
		suggestions = append(suggestions, "`"+cmd.CommandPath()+" "+near[0]+"`")
	}
	// The name may be a valid command whose parent was left out.
	var below []string
	for _, child := range cmd.Commands() {
		if found, _, _ := child.Find([]string{name}); found != child {
			below = append(below, "`"+found.CommandPath()+"`")
		}
	}
	if len(below) > 0 {
		suggestions = below
	}
	if len(suggestions) == 0 {
		return fmt.Errorf("unknown command %s", fault.Quote(name))
	}
	return fmt.Errorf("unknown command %s; did you mean %s?", fault.Quote(name), strings.Join(suggestions, " or "))
}

// CheckArgs checks the count of a command's arguments against its Use line, in
// which NAME is required, [NAME] is optional and a final ... repeats.
func CheckArgs(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return fmt.Errorf("%s is missing: %s %s", strings.TrimSuffix(names[len(args)], "..."), cmd.Parent().CommandPath(), cmd.Use)
	}
	if len(args) > len(names) && !strings.HasSuffix(cmd.Use, "...") {
		advice := ""
		if strings.HasSuffix(cmd.Use, "[BODY]") {
			advice = "; put quotes around a body that has spaces"
		}
		return fmt.Errorf("unexpected argument %s: %s %s%s", fault.Quote(args[len(names)]), cmd.Parent().CommandPath(), cmd.Use, advice)
	}
	return nil
}

// FlagError rewrites pflag's errors: it suggests a flag for an unknown one, and drops pflag's
// preamble from an invalid value, which the flag's parser already quotes.
func FlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return unknownFlag(cmd, unknown)
	}
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	return fmt.Errorf("--%s: %w", flag.Name, flagtype.Explain(flag, invalid.GetValue(), invalid.Unwrap()))
}

// unknownFlag suggests similar flags. Cobra makes suggestions only for commands, so the flags are
// wrapped in dummy commands.
func unknownFlag(cmd *cobra.Command, unknown *pflag.NotExistError) error {
	name := unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		name = short
	}
	flags := &cobra.Command{SuggestionsMinimumDistance: min(len(name)/2, 2)}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flags.AddCommand(&cobra.Command{Use: flag.Name, Hidden: flag.Hidden, Run: func(*cobra.Command, []string) {}})
	})
	if near := flags.SuggestionsFor(name); len(near) > 0 {
		return fmt.Errorf("%w; did you mean --%s?", unknown, strings.Join(near, " or --"))
	}
	if unknown.GetSpecifiedShortnames() != "" {
		return fmt.Errorf("%w; put -- before an argument that starts with a dash", unknown)
	}
	return unknown
}

// RejectFlags hides and rejects inherited flags that do not apply to cmd.
func RejectFlags(cmd *cobra.Command, names ...string) *cobra.Command {
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range names {
			if cmd.Flags().Changed(name) {
				return Usagef("`%s` takes no --%s", cmd.CommandPath(), name)
			}
		}
		return nil
	}
	return HideFlags(cmd, names...)
}

// Offline makes a command that talks to no cluster accept and ignore the connection flags, so that
// a script can pass the same flags to every command.
func (env *Env) Offline(cmd *cobra.Command) *cobra.Command {
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if cmd.Flags().Changed("server") {
			env.Note("`%s` talks to no node, so --server is not used.", cmd.CommandPath())
		}
	}
	return HideFlags(cmd, ConnectionFlags...)
}

// HideFlags leaves inherited flags out of cmd's help.
func HideFlags(cmd *cobra.Command, names ...string) *cobra.Command {
	cmd.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, name := range names {
			cmd.Root().PersistentFlags().Lookup(name).Hidden = true
		}
		cmd.Root().HelpFunc()(cmd, args)
	})
	return cmd
}

// Examples formats command lines for cobra's Example field.
func Examples(lines ...string) string {
	return "  " + strings.Join(lines, "\n  ")
}

// CheckPathArg validates an argument that names a file or folder to create, by the same rule as
// path flags.
func CheckPathArg(path string) error {
	if _, err := flagtype.FilePath.Parse(path); err != nil {
		return Usage(err)
	}
	return nil
}
