package cli

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
)

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "help [COMMAND]", Short: "Explain a command", Example: cmdutil.Examples("ferry help timer cancel"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if subject, rest, err := cmd.Root().Find(args); err == nil && len(rest) == 0 {
				names = cmdutil.CommandNames(subject)
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			subject, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return cmdutil.UnknownCommand(subject, rest[0])
			}
			subject.InitDefaultHelpFlag()
			return subject.Help()
		},
	}
}
