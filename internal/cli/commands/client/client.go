// Package client implements `ferry client`.
package client

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry client`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("client", "List the consumers and producers", listCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var (
		request = &apipb.ClientsRequest{}
		role    string
		limit   int
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the consumers and producers of every node and protocol",
		Long: `List clients by id, with a row for each topic that one uses. HELD counts the messages
that a consumer has been given and has not answered for. A client leaves the list when it
shuts down, or has been silent for 40s and holds nothing. If a node does not answer, the
command prints the rest, names that node and fails.`,
		Example: cmdutil.Examples("ferry client list --group billing", "ferry client list --topic orders --role producer"),
	}
	flagtype.NonEmpty("GROUP", "the name is empty; give one from `ferry group list`").Var(cmd.Flags(), &request.Group, "group", "", "only the consumers in this group")
	cmdutil.CompleteFlag(cmd, "group", env.CompleteNames(cmdutil.GroupNames))
	env.AddTopicFlag(cmd, &request.Topic, "only the clients of this topic")
	cmdutil.ChoiceFlag(cmd, &role, "role", "", "only consumers, or only producers", "consumer", "producer")
	cmd.Flags().StringVar(&request.Match, "match", "", "only those with this `TEXT` in their id, address or user")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		gaps := &apipb.ClientList{}
		request.Role = views.ClientRole(role)
		err := env.List(limit, cmdutil.Lister{
			Header: views.ClientHeader,
			Empty:  "No clients to show. One is listed from its first send, poll or subscription.",
			Next: cmdutil.PagedByToken(func(page string, atMost uint32) ([]cmdutil.Row, string, error) {
				request.Page, request.Limit = page, atMost
				reply, err := cluster.ListClients(ctx, request)
				gaps.UnansweredNodes, gaps.FullNodes = append(gaps.UnansweredNodes, reply.GetUnansweredNodes()...), append(gaps.FullNodes, reply.GetFullNodes()...)
				gaps.PartlyHidden = reply.GetPartlyHidden()
				return cmdutil.RowsOf(reply.GetClients(), views.NewClient), reply.GetNextPage(), err
			}),
		})
		if gaps.PartlyHidden {
			env.Note("Any clients that your grants do not cover are hidden.")
		}
		switch {
		case err != nil:
		case len(gaps.UnansweredNodes) > 0:
			err = fmt.Errorf("the list lacks any clients of %s, which did not answer; see `ferry cluster status`", nodes(gaps.UnansweredNodes))
		case len(gaps.FullNodes) > 0:
			err = fmt.Errorf("the list lacks some clients of %s, which had no room to keep track of more", nodes(gaps.FullNodes))
		}
		return err
	})
}

func nodes(names []string) string {
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
