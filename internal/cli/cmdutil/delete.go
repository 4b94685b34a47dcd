package cmdutil

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A DeleteCall is the client's DeleteTopic or DeleteGroup method.
type DeleteCall func(*adminclient.Client, context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Empty, error)

// DeleteCommand returns the delete subcommand for topics or groups. It takes --yes and never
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
		_, err := call(cluster, ctx, &apipb.Name{Name: args[0]})
		if err == nil {
			env.Report(map[string]any{"name": args[0], "deleted": true}, "deleted %s %s", noun, args[0])
		}
		return err
	})
}
