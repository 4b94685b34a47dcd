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

// Parent returns a command that only holds others, and shows the first example of
// each. Cobra alone would answer a missing or mistyped one with help and exit 0.
func Parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		// A mistyped command matters more than the flags that came with it.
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

func CommandNames(cmd *cobra.Command) (names []string) {
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return names
}

func UnknownCommand(cmd *cobra.Command, name string) error {
	var meant []string
	if near := cmd.SuggestionsFor(name); len(near) > 0 {
		meant = append(meant, "`"+cmd.CommandPath()+" "+near[0]+"`")
	}
	// It may be right, and lack the command above it.
	var below []string
	for _, child := range cmd.Commands() {
		if found, _, _ := child.Find([]string{name}); found != child {
			below = append(below, "`"+found.CommandPath()+"`")
		}
	}
	if len(below) > 0 {
		meant = below
	}
	if len(meant) == 0 {
		return fmt.Errorf("unknown command %s", fault.Quote(name))
	}
	return fmt.Errorf("unknown command %s; did you mean %s?", fault.Quote(name), strings.Join(meant, " or "))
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

// FlagError drops pflag's preamble where the flag's own parser shows the value.
func FlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return unknownFlag(cmd, unknown)
	}
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	if flag := invalid.GetFlag(); flag.Value.Type() == "bool" {
		return fmt.Errorf("--%s: %s is neither true nor false", flag.Name, fault.Quote(invalid.GetValue()))
	}
	return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
}

// unknownFlag borrows cobra's way of finding a near name, which it has only for commands.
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

// RejectFlags hides and refuses inherited flags that mean nothing to a command.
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

// Offline lets a command that talks to no cluster ignore the flags for one, so that
// a script can give every command the same.
func (env *Env) Offline(cmd *cobra.Command) *cobra.Command {
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if cmd.Flags().Changed("server") {
			env.Note("`%s` talks to no node, so --server is not used.", cmd.CommandPath())
		}
	}
	return HideFlags(cmd, ConnectionFlags...)
}

func HideFlags(cmd *cobra.Command, names ...string) *cobra.Command {
	cmd.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, name := range names {
			cmd.Root().PersistentFlags().Lookup(name).Hidden = true
		}
		cmd.Root().HelpFunc()(cmd, args)
	})
	return cmd
}

func Examples(lines ...string) string {
	return "  " + strings.Join(lines, "\n  ")
}

// CheckPathArg checks an argument that names a file or folder to create, as a path flag would.
func CheckPathArg(path string) error {
	if _, err := flagtype.FilePath.Parse(path); err != nil {
		return Usage(err)
	}
	return nil
}
