package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) dlqCommand() *cobra.Command {
	return parent("dlq", "List, redrive and purge a group's dead letters", a.dlqListCommand(), a.dlqRedriveCommand(), a.dlqPurgeCommand())
}

type deadLetterView struct {
	messageView
	OriginTopic  string `json:"origin_topic"`
	OriginOffset uint64 `json:"origin_offset"`
	Attempts     uint32 `json:"attempts"`
	// ClientID is the client that failed it, in a broadcast group.
	ClientID string `json:"client_id,omitempty"`
}

func viewDeadLetter(delivery *apipb.Delivery) deadLetterView {
	origin := delivery.GetOrigin()
	return deadLetterView{viewMessage(delivery), origin.GetTopic(), origin.GetOffset(), origin.GetAttempts(), origin.GetClientId()}
}

func (d deadLetterView) cells() []any {
	var attempts any = d.Attempts
	if d.ClientID != "" {
		attempts = fmt.Sprintf("%d by %s", d.Attempts, d.ClientID)
	}
	return append([]any{d.MessageID, d.OriginTopic, attempts}, d.contentCells()...)
}

func (a *app) dlqListCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list GROUP", Aliases: []string{"ls"}, Short: "List the messages that used up their attempts",
		Long:              "List a group's dead letters, oldest first. Looking changes nothing.",
		Example:           examples("ferry dlq list billing --limit 10 --json"),
		ValidArgsFunction: a.completeArgument(groupNames),
	}
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		var from uint64
		return a.list(limit, lister{
			header: append([]string{"MESSAGE ID", "FROM TOPIC", "ATTEMPTS"}, contentHeader...),
			none:   "The group has no dead letters.",
			next: func(most uint32) ([]row, error) {
				page, err := cluster.ListDeadLetters(ctx, &apipb.DeadLettersRequest{Group: args[0], FromOffset: from, Limit: most})
				for _, delivery := range page.GetDeliveries() {
					from = delivery.Offset + 1
				}
				return rowsOf(page.GetDeliveries(), viewDeadLetter), err
			},
		})
	})
}
