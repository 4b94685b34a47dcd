package cli

import (
	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
)

func completionCommand(env *cmdutil.Env) *cobra.Command {
	shells := []string{"bash", "zsh", "fish", "powershell"}
	return env.Offline(&cobra.Command{
		Use: "completion SHELL", Short: "Print a completion script for bash, zsh, fish or powershell",
		Long: `Print a script that completes commands, flags and their values, and asks the cluster
for names. Load it from your shell's start-up file. For bash it needs bash-completion.`,
		Example:   cmdutil.Examples("source <(ferry completion bash)", "source <(ferry completion zsh)", "ferry completion fish > ~/.config/fish/completions/ferry.fish"),
		Args:      cmdutil.CheckArgs,
		ValidArgs: shells,
		RunE: env.Run(func(cmd *cobra.Command, args []string) error {
			shell, err := flagtype.OneOf(shells...).Parse(args[0])
			if err != nil {
				return cmdutil.Usage(err)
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
