// Package receive implements `ferry receive`.
package receive

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type receiveOptions struct {
	topic, group, tags string
	sql                *string
	liteTopics         []string
	clientID           string
	// sharedID is set if other runs use the same client id.
	sharedID        bool
	count           int
	wait, invisible time.Duration
	noAck           bool
}

// Command returns `ferry receive`.
func Command(env *cmdutil.Env) *cobra.Command {
	var options receiveOptions
	cmd := &cobra.Command{
		Use: "receive TOPIC", SuggestFor: []string{"consume", "subscribe"}, Short: "Receive messages as a group, print them and ack them",
		Long: `Receive messages until there have been --count of them, or --wait passes without
one. Either is a success. A message is acked only after it has been printed.

Several messages of one message group or lite topic come together, in order. With
--no-ack only the first of them uses an attempt, and later ones wait for them.

In a broadcast group a run gets only what is sent while it runs. With --client it keeps
its place for the group's timeout, so the next run with that id misses nothing.`,
		Example: cmdutil.Examples(
			"ferry receive orders --group billing",
			"ferry receive orders --group audit --count 0 --wait 1m --json",
			"ferry receive orders --group billing --tag 'paid||refunded' --no-ack --invisible 5s",
			`ferry receive orders --group europe --sql "region = 'eu' AND total > 100"`,
			"ferry receive chats --group agents --lite-topic room-42"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flags := cmd.Flags()
	env.AddGroupFlag(cmd, &options.group)
	flagtype.Number(0, math.MaxInt32).Var(flags, &options.count, "count", "1", "stop after this many messages, or 0 for no limit")
	flagtype.Duration.Var(flags, &options.wait, "wait", "5s", "stop after this long without a message")
	flags.BoolVar(&options.noAck, "no-ack", false, "do not ack: the attempt counts, and the message comes back after --invisible")
	flagtype.PositiveDuration.Var(flags, &options.invisible, "invisible", "30s", "how long a message is hidden from the rest of the group, from 100ms to 12h")
	flags.StringVar(&options.tags, "tag", "", "only these `TAGS`, joined by ||; the group passes over what none of its filters matches")
	flagtype.Text("EXPR").OptionalVar(flags, &options.sql, "sql", "only messages whose properties meet this SQL92 condition; otherwise as --tag")
	flags.StringArrayVar(&options.liteTopics, "lite-topic", nil, "subscribe to the lite topic with this `NAME` until the command ends; repeat for more")
	env.CompleteLiteTopicFlag(cmd)
	cmdutil.AddClientIDFlag(cmd, &options.clientID, "the client id, under which a broadcast group keeps its place between runs")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if options.topic = args[0]; options.group == "" {
			return cmdutil.Usagef("--group is required: each group receives every message once")
		}
		if err := cmp.Or(cmdutil.NotBoth(cmd, "tag", "sql"), cmdutil.NotBoth(cmd, "client", "lite-topic")); err != nil {
			return err
		}
		if options.clientID != "" {
			return receive(ctx, env, cluster, options)
		}
		// The id has no pid, so that the runs of a shell loop show as one client.
		host, _ := os.Hostname()
		if options.clientID = "ferry-receive@" + host; len(options.liteTopics) > 0 {
			return receiveLite(ctx, env, cluster, options)
		}
		options.sharedID = true
		if err := receive(ctx, env, cluster, options); !errors.Is(err, errNeedsOwnID) {
			return err
		}
		return receiveBroadcast(ctx, env, cluster, options)
	})
}

var errNeedsOwnID = errors.New("the group has become a broadcast group; receive again")

// receiveBroadcast joins a broadcast group under a unique client id, receives, and leaves the
// group.
func receiveBroadcast(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, options receiveOptions) error {
	options.clientID, options.sharedID = options.clientID+"@"+rand.Text()[:8], false
	env.Note("Group %s is a broadcast group, so this gets only what is sent from now on. Keep a place between runs with --client.", options.group)
	err := receive(ctx, env, cluster, options)
	_, leaveErr := cluster.LeaveGroup(context.WithoutCancel(ctx), &apipb.LeaveRequest{Group: options.group, ClientId: options.clientID})
	if leaveErr != nil && err == nil && fault.CodeOf(leaveErr) != apipb.Code_NOT_FOUND {
		env.Note("The group keeps this run's place until its timeout, since leaving failed: %v", leaveErr)
	}
	return err
}

// receiveLite subscribes to the lite topics, receives, and unsubscribes.
func receiveLite(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, options receiveOptions) error {
	// Subscriptions belong to a client id, so two runs must not share one.
	options.clientID += "@" + rand.Text()[:8]
	request := &apipb.SyncLiteRequest{
		Topic: options.topic, Group: options.group, ClientId: options.clientID,
		Action: apipb.LiteAction_LITE_ACTION_ADD, LiteTopics: options.liteTopics,
	}
	if _, err := cluster.SyncLite(context.WithoutCancel(ctx), request); err != nil {
		return err
	}
	err := receive(ctx, env, cluster, options)
	request.Action, request.LiteTopics = apipb.LiteAction_LITE_ACTION_REMOVE_ALL, nil
	if _, unsubscribeErr := cluster.SyncLite(context.WithoutCancel(ctx), request); unsubscribeErr != nil {
		return errors.Join(err, fmt.Errorf("cannot unsubscribe, so the subscriptions stay until lite-subscription-timeout: %w", unsubscribeErr))
	}
	return err
}

type receivedView struct {
	views.Received
	columns receivedColumns
}

func (r receivedView) Cells() []any {
	return slices.Concat([]any{r.MessageID, r.Attempt}, extraColumns[any](r.columns, r.LiteTopic, r.PriorityCell()), r.ContentCells())
}

// receivedColumns are the optional columns, which appear once a message needs them.
type receivedColumns struct{ liteTopic, priority bool }

func (c receivedColumns) with(deliveries []*apipb.Delivery) receivedColumns {
	for _, delivery := range deliveries {
		if message := delivery.Message; message != nil {
			c.liteTopic, c.priority = c.liteTopic || message.LiteTopic != "", c.priority || message.Priority != nil
		}
	}
	return c
}

func (c receivedColumns) header() []string {
	return slices.Concat([]string{"MESSAGE ID", "ATTEMPT"}, extraColumns(c, "LITE TOPIC", "PRIORITY"), views.ContentHeader)
}

func (c receivedColumns) view(delivery *apipb.Delivery) receivedView {
	return receivedView{views.NewReceived(delivery), c}
}

func extraColumns[T any](columns receivedColumns, liteTopic, priority T) (shown []T) {
	if columns.liteTopic {
		shown = append(shown, liteTopic)
	}
	if columns.priority {
		shown = append(shown, priority)
	}
	return shown
}

func receive(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, options receiveOptions) error {
	if options.count == 0 {
		options.count = math.MaxInt
	}
	var (
		table   *output.Table
		columns receivedColumns
	)
	received := 0
	for received < options.count {
		deliveries, err := poll(ctx, cluster, options, min(options.count-received, limits.Batch))
		if len(deliveries) == 0 {
			if ctx.Err() != nil {
				return nil
			}
			if errors.Is(err, errNeedsOwnID) && received > 0 { // Starting over would exceed --count.
				return errors.New(err.Error())
			}
			if err == nil && received == 0 {
				env.Note("No message came in %s.", units.FormatDuration(options.wait))
			}
			return err
		}
		if needed := columns.with(deliveries); table == nil || needed != columns {
			table, columns = env.Out.Table(needed.header()...), needed
		}
		if err := env.PrintRows(table, cmdutil.RowsOf(deliveries, columns.view)); err != nil {
			return err
		}
		if !options.noAck {
			// What was printed is acked even after Ctrl-C.
			if err := ack(context.WithoutCancel(ctx), cluster, options, deliveries); err != nil {
				return err
			}
		}
		received += len(deliveries)
	}
	return nil
}

// poll waits up to options.wait for a message, in as many calls as that takes.
func poll(ctx context.Context, cluster *adminclient.Client, options receiveOptions, atMost int) ([]*apipb.Delivery, error) {
	for deadline := time.Now().Add(options.wait); ; {
		reply, err := cluster.Receive(ctx, &apipb.ReceiveRequest{
			Topic: options.topic, Group: options.group, TagFilter: options.tags, SqlFilter: options.sql, MaxMessages: uint32(atMost), RunLength: uint32(atMost),
			ClientId: options.clientID, SharedId: options.sharedID, Lite: new(len(options.liteTopics) > 0), InvisibleMs: units.Millis(options.invisible),
			WaitMs: units.Millis(min(max(time.Until(deadline), 0), limits.LongestPoll)),
		})
		if reply.GetNeedsOwnId() {
			return nil, errNeedsOwnID
		}
		if err != nil || len(reply.Deliveries) > 0 || !time.Now().Before(deadline) {
			return reply.GetDeliveries(), err
		}
	}
}

func ack(ctx context.Context, cluster *adminclient.Client, options receiveOptions, deliveries []*apipb.Delivery) error {
	request := &apipb.AckRequest{Topic: options.topic, Group: options.group}
	for _, delivery := range deliveries {
		request.Handles = append(request.Handles, delivery.Handle)
	}
	reply, err := cluster.Ack(ctx, request)
	refused := len(deliveries)
	if err == nil {
		refused = 0
		for _, result := range reply.Results {
			if refusal := fault.Decode(result); refusal != nil {
				refused, err = refused+1, refusal
			}
		}
	}
	if err != nil {
		return fmt.Errorf("printed %s without an ack, so expect a redelivery: %w", units.Count(refused, "message"), err)
	}
	return nil
}
