// Package send implements `ferry send`.
package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry send`.
func Command(env *cmdutil.Env) *cobra.Command {
	var (
		message    apipb.Message
		properties []string
		file       fileOptions
		bodyFile   string
		replaceKey string
	)
	cmd := &cobra.Command{
		Use: "send TOPIC [BODY]", SuggestFor: []string{"produce", "publish"}, Short: "Send a message, or a file of them",
		Long: `Send one message, or with --file many. Success means that a majority of the nodes
has them on disk.

A file is JSON Lines, or CSV with a header. Its fields are body, tag, key, delay, at,
message_group, lite_topic and priority, and also id, keys, properties, body_base64,
replace and replace_key. Flags fill in what a line leaves out. The whole file is checked
first, so a bad one sends nothing.`,
		Example: cmdutil.Examples(
			`ferry send orders '{"id":42}' --tag paid --key order-42 --property region=eu`,
			"ferry send reminders 'call back' --at 2030-01-31T09:00:00Z",
			"ferry send reindex doc-7 --key doc-7 --delay 30s --replace",
			"ferry send chats hello --lite-topic room-42",
			"ferry send reminders --file reminders.csv --zone Europe/Berlin --dry-run",
			`echo '{"body":"call back","delay":"2 days"}' | ferry send reminders --file -`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flags := cmd.Flags()
	flagtype.InputPath.Var(flags, &file.path, "file", "", "send the messages in this file, or - for stdin")
	flags.BoolVar(&file.dryRun, "dry-run", false, "with --file: check it and print how it was read, but send nothing")
	flagtype.New("ZONE", units.ParseZone).Var(flags, &file.Zone, "zone", "", "with --file: the zone of times that have none: UTC, +02:00, Europe/Berlin or local")
	cmdutil.CompleteChoices(cmd, "zone", "UTC", "local")
	flagtype.Convert(flagtype.OneOf("dmy", "mdy"), func(order string) units.DateOrder { return units.DateOrder(order) }).
		Var(flags, &file.DateOrder, "date-order", "", "with --file: dmy if 03.02.2031 is 3 February, or mdy if it is 2 March")
	cmdutil.CompleteChoices(cmd, "date-order", "dmy", "mdy")
	flagtype.New("NAME", textfile.ParseEncoding).Var(flags, &file.Encoding, "encoding", "", "with --file: its encoding if that is not UTF-8, such as gbk or windows-1252")
	cmdutil.CompleteChoices(cmd, "encoding", "utf-8", "gbk", "big5", "shift_jis", "euc-kr", "windows-1250", "windows-1251", "windows-1252")
	flags.StringArrayVar(&file.Ignore, "ignore", nil, "with --file: pass over the column or key with this `NAME`; repeat for more")
	flagtype.InputPath.Var(flags, &bodyFile, "body-file", "", "send this file as one body, or - for stdin")
	flags.StringVar(&message.Tag, "tag", "", "a `TAG` that consumers can filter by")
	flags.StringArrayVar(&message.Keys, "key", nil, "a `KEY` of your own, such as an order's id; repeat for more")
	flags.StringArrayVar(&properties, "property", nil, "a property, as `K=V`; repeat for more")
	flagtype.Millis.OptionalVar(flags, &message.DelayMs, "delay", "deliver it this long from now")
	flagtype.Time.OptionalVar(flags, &message.DueMs, "at", "deliver it at this time, as in 2030-01-31T09:00:00Z")
	flags.BoolVar(&message.Replace, "replace", false, "in the same step, cancel the pending timers that have its key")
	flagtype.MessageKey.Var(flags, &replaceKey, "replace-key", "", "as --replace, for this one of several keys")
	flags.StringVar(&message.MessageGroup, "message-group", "", "messages that share this `NAME` are delivered in order")
	flags.StringVar(&message.LiteTopic, "lite-topic", "", "the lite topic's `NAME`, within TOPIC")
	env.CompleteLiteTopicFlag(cmd)
	flagtype.Number[int32](0, limits.HighestPriority).OptionalVar(flags, &message.Priority, "priority", "from 0 to 9, the highest")
	flags.BoolVar(&message.Transactional, "transaction", false, "send it as a half message, hidden until it is committed with \"ferry txn commit\"")
	flags.StringVar(&message.Id, "id", "", "the message's `ID`; inside the dedup window a repeat is stored once, and another message refused (default: a new one)")

	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) (err error) {
		for _, pair := range [][2]string{{"delay", "at"}, {"file", "body-file"}, {"file", "id"}, {"file", "replace-key"}} {
			if err := cmdutil.NotBoth(cmd, pair[0], pair[1]); err != nil {
				return err
			}
		}
		for _, name := range []string{"dry-run", "zone", "date-order", "encoding", "ignore"} {
			if flags.Changed(name) && file.path == "" {
				return cmdutil.Usagef("--%s goes with --file; give that too, or leave it out", name)
			}
		}
		if message.Properties, err = cmdutil.ParseProperties(properties); err != nil {
			return err
		}
		limits.NameReplaceKey(&message, replaceKey)
		switch fromFile := file.path != "" || bodyFile != ""; {
		case fromFile && len(args) > 1:
			return cmdutil.Usagef("give BODY or a file, not both")
		case !fromFile && len(args) < 2:
			return cmdutil.Usagef("there is nothing to send: give BODY, --body-file or --file")
		case file.path != "":
			file.Replace = message.Replace
			return sendFile(ctx, env, cluster, args[0], file, &message)
		case bodyFile != "":
			if message.Body, err = cmdutil.ReadBody(ctx, env, bodyFile, limits.BodyBytes); err != nil {
				return err
			}
		default:
			message.Body = []byte(args[1])
		}
		if limits.Replaces(&message) && (len(message.Keys) == 0 || message.DelayMs == nil && message.DueMs == nil) {
			return cmdutil.Usagef("a replace sets a key's deadline; give --key, and --delay or --at")
		}
		return sendOne(ctx, env, env.GoClient(ctx, cluster), args[0], messageOf(&message))
	})
}

// messageOf converts what the flags or a line of a file gave.
func messageOf(given *apipb.Message) client.Message {
	message := client.Message{
		ID: given.Id, Body: given.Body, Tag: given.Tag, Keys: given.Keys, Properties: given.Properties,
		MessageGroup: given.MessageGroup, LiteTopic: given.LiteTopic, Transactional: given.Transactional,
		Replace: given.Replace,
	}
	if given.Priority != nil {
		message.Priority = new(int(*given.Priority))
	}
	if given.DelayMs != nil { // A delay of 0 is still a timer.
		message.Delay = cmp.Or(time.Duration(*given.DelayMs)*time.Millisecond, -1)
	}
	if given.DueMs != nil {
		message.Due = time.UnixMilli(max(*given.DueMs, 0))
	}
	return message
}

func sendOne(ctx context.Context, env *cmdutil.Env, producer *client.Client, topic string, message client.Message) error {
	if err := limits.CheckOwnTopic(topic); err != nil {
		return err
	}
	message.ID = cmp.Or(message.ID, adminclient.NewIDs().Next())
	receipt, err := producer.Send(ctx, topic, message)
	if errors.Is(err, client.ErrOutcomeUnknown) {
		return fmt.Errorf("%w\nIt may have been stored. To repeat it without a double, add --id %s", cmp.Or(context.Cause(ctx), err), message.ID)
	} else if err == nil {
		view := viewReceipt(topic, receipt)
		env.Report(view, "%v", view)
	}
	return err
}

func viewReceipt(topic string, receipt client.Receipt) views.Receipt {
	view := views.Receipt{MessageID: receipt.ID, Topic: topic, Handle: receipt.Handle, TransactionID: receipt.TransactionID, Duplicate: receipt.Duplicate}
	view.Replaced = int64(receipt.Replaced)
	if receipt.Offset >= 0 {
		view.Offset = &receipt.Offset
	}
	if receipt.Shards > 1 {
		view.Shard = &receipt.Shard
	}
	if !receipt.Due.IsZero() {
		view.Due = units.FormatTime(receipt.Due.UnixMilli())
	}
	return view
}
