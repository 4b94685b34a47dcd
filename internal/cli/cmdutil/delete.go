package cmdutil

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
)

// A DeleteCall is a method of the client, such as DeleteTopic.
type DeleteCall func(client.Admin, context.Context, string) error

// DeleteCommand returns the delete subcommand of a noun. It takes --yes and never
// prompts, so it behaves the same in a script and on a terminal.
func (env *Env) DeleteCommand(noun, contents string, names NameSource, call DeleteCall) *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use: "delete NAME", SuggestFor: []string{"remove", "rm"}, Short: "Delete a " + noun + " with " + contents,
		Example:           Examples("ferry " + noun + " delete scratch --yes"),
		ValidArgsFunction: env.CompleteArgument(names),
	}
	AddYesFlag(cmd, &confirmed)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if !confirmed {
			return Usagef("this deletes the %s %s with %s, for good; add --yes to go ahead", noun, fault.Quote(args[0]), contents)
		}
		err := call(env.GoClient(ctx, cluster).Admin(), ctx, args[0])
		if err == nil {
			env.Report(map[string]any{"name": args[0], "deleted": true}, "deleted %s %s", noun, args[0])
		}
		return err
	})
}
