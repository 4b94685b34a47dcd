package cli

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type deleteCall func(*client.Client, context.Context, *apipb.Name, ...grpc.CallOption) (*apipb.Empty, error)

// deleteCommand deletes a topic or a group. It never prompts, so that a script
// and a terminal behave alike.
func (a *app) deleteCommand(noun, contents string, names nameSource, call deleteCall) *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use: "delete NAME", SuggestFor: []string{"remove", "rm"}, Short: "Delete a " + noun + " with " + contents,
		Example:           examples("ferry " + noun + " delete scratch --yes"),
		ValidArgsFunction: a.completeArgument(names),
	}
	cmd.Flags().BoolVarP(&confirmed, "yes", "y", false, "confirm; this cannot be undone")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if !confirmed {
			return usagef("this deletes the %s %s with %s, for good; add --yes to go ahead", noun, fault.Quote(args[0]), contents)
		}
		_, err := call(cluster, ctx, &apipb.Name{Name: args[0]})
		if err == nil {
			a.report(map[string]any{"name": args[0], "deleted": true}, "deleted %s %s", noun, args[0])
		}
		return err
	})
}
