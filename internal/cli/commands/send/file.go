package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/msgfile"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// fileOptions are the flags of send that go with --file.
type fileOptions struct {
	msgfile.Options
	path   string
	dryRun bool
}

type fileEntries = iter.Seq2[msgfile.Entry, error]

// sendFile makes two passes over the file: the first validates all of it, and the second sends it.
func sendFile(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, topic string, options fileOptions, defaults *apipb.Message) error {
	file, err := cmdutil.ReadInput(ctx, env, options.path, func(file io.Reader) (*msgfile.File, error) { return msgfile.Read(file, options.Options) })
	if err != nil {
		return nothingSent(err)
	}
	name, entries := cmdutil.InputName(options.path), withDefaults(file.Entries(), defaults)
	if line := file.HeaderBelowTitle(); line > 0 {
		env.Note("%s: the header is on line %d, and what is above it is not sent.", name, line)
	}
	total, err := precheck(ctx, env, cluster, topic, name, entries)
	if err != nil {
		return nothingSent(err)
	}
	if options.dryRun {
		return showEntries(ctx, env, topic, entries, total)
	}
	duplicates, err := sendEntries(ctx, env, cluster, topic, entries, total)
	switch {
	case err != nil:
		return err
	case env.JSON:
	case duplicates > 0:
		env.Out.Linef("sent %s to %s, of which %d had been stored before", units.Count(total, "message"), topic, duplicates)
	default:
		env.Out.Linef("sent %s to %s", units.Count(total, "message"), topic)
	}
	if defaults.Transactional {
		env.Note("Each has a transaction of its own: see `ferry txn list --topic %s`.", topic)
	}
	return nil
}

func nothingSent(cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = cmdutil.ErrInterrupted
	}
	return fmt.Errorf("%w\nNothing was sent", cause)
}

func sendEntries(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, topic string, entries fileEntries, total int) (duplicates int, _ error) {
	bar := env.Progress("sending", units.FormatNumber)
	defer bar.Close()
	if env.JSON && output.Columns(os.Stdout) > 0 {
		bar.Close() // The bar would garble the receipts on the same terminal.
	}
	sent, ids := 0, adminclient.NewIDs()
	for batch, err := range batches(entries) {
		if err != nil {
			return 0, err
		}
		// Ctrl-C takes effect only between requests, so the count of stored messages stays exact.
		if ctx.Err() != nil {
			return 0, stoppedAt(batch, sent, total, cmdutil.ErrInterrupted)
		}
		request := &apipb.SendRequest{Topic: topic}
		for _, entry := range batch {
			stamp(entry.Message, ids)
			request.Messages = append(request.Messages, entry.Message)
		}
		reply, err := cluster.Send(context.WithoutCancel(ctx), request)
		if err != nil {
			return 0, stoppedAt(batch, sent, total, err)
		}
		for _, receipt := range reply.Receipts {
			if env.JSON {
				env.Out.JSON(viewReceipt(topic, receipt))
			}
			if receipt.Duplicate {
				duplicates++
			}
		}
		sent += len(batch)
		bar.Set(int64(sent), int64(total))
	}
	return duplicates, nil
}

func withDefaults(entries fileEntries, defaults *apipb.Message) fileEntries {
	return func(yield func(msgfile.Entry, error) bool) {
		for entry, err := range entries {
			if err == nil {
				applyDefaults(entry.Message, defaults)
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

// applyDefaults fills the fields that a line left out from the flags.
func applyDefaults(message, defaults *apipb.Message) {
	message.Tag = cmp.Or(message.Tag, defaults.Tag)
	message.MessageGroup = cmp.Or(message.MessageGroup, defaults.MessageGroup)
	message.LiteTopic = cmp.Or(message.LiteTopic, defaults.LiteTopic)
	message.Priority = cmp.Or(message.Priority, defaults.Priority)
	message.Transactional = defaults.Transactional
	if message.Keys == nil {
		message.Keys = defaults.Keys
	}
	if message.DelayMs == nil && message.DueMs == nil {
		message.DelayMs, message.DueMs = defaults.DelayMs, defaults.DueMs
	}
	for key, value := range defaults.Properties {
		if message.Properties == nil {
			message.Properties = map[string]string{}
		}
		if _, own := message.Properties[key]; !own {
			message.Properties[key] = value
		}
	}
}

// batches groups entries into requests. Each request is atomic, so it is made as large as the
// limits allow.
func batches(entries fileEntries) iter.Seq2[[]msgfile.Entry, error] {
	// These allow for the topic, and for each message's id, time and framing.
	const maxBytes, stampBytes = limits.RequestBytes - 2*limits.TopicNameBytes, 64
	return func(yield func([]msgfile.Entry, error) bool) {
		var (
			batch        []msgfile.Entry
			bytes, items int
		)
		for entry, err := range entries {
			if err != nil {
				yield(nil, err)
				return
			}
			ownBytes, ownItems := entry.Message.SizeVT()+stampBytes, len(entry.Message.Keys)+len(entry.Message.Properties)
			if len(batch) == limits.Batch || bytes+ownBytes > maxBytes || items+ownItems > limits.RequestItems {
				if !yield(batch, nil) {
					return
				}
				batch, bytes, items = nil, 0, 0
			}
			batch, bytes, items = append(batch, entry), bytes+ownBytes, items+ownItems
		}
		yield(batch, nil)
	}
}

// stoppedAt returns an error that says which lines were stored, so that the user can send the
// rest.
func stoppedAt(batch []msgfile.Entry, sent, total int, cause error) error {
	first, last := batch[0].Line, batch[len(batch)-1].Line
	switch {
	case adminclient.MayHaveHappened(cause):
		return fmt.Errorf("%w\nSent %d of %d messages. Lines %d to %d may have been stored too, and no later one was",
			cause, sent, total, first, last)
	case sent == 0:
		return nothingSent(cause)
	}
	return fmt.Errorf("%w\nSent %d of %d messages: all before line %d, and none from there on", cause, sent, total, first)
}
