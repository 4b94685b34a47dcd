package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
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
	counts, err := sendEntries(ctx, env, env.GoClient(ctx, cluster), topic, entries, total)
	if err != nil {
		return err
	}
	if !env.JSON {
		env.Out.Linef("sent %s to %s%v", units.Count(total, "message"), topic, counts)
	}
	if defaults.Transactional {
		env.Note("Each has a transaction of its own: see `ferry txn list --topic %s`.", topic)
	}
	return nil
}

// receiptCounts sums up a file's receipts.
type receiptCounts struct{ duplicates, replaced int }

func (c receiptCounts) String() (text string) {
	if c.duplicates > 0 {
		text += fmt.Sprintf(", of which %d had been stored before", c.duplicates)
	}
	if c.replaced > 0 {
		text += ", replacing " + units.Count(c.replaced, "timer")
	}
	return text
}

func nothingSent(cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = cmdutil.ErrInterrupted
	}
	return fmt.Errorf("%w\nNothing was sent", cause)
}

func sendEntries(ctx context.Context, env *cmdutil.Env, producer *client.Client, topic string, entries fileEntries, total int) (counts receiptCounts, _ error) {
	bar := env.Progress("sending", units.FormatNumber)
	defer bar.Close()
	if env.JSON && output.Columns(os.Stdout) > 0 {
		bar.Close() // The bar would garble the receipts on the same terminal.
	}
	// lines has the line of each message that is read, and not yet stored.
	var lines []int
	var readErr error
	messages := func(yield func(client.Message) bool) {
		for entry, err := range entries {
			if lines, readErr = append(lines, entry.Line), err; err != nil || !yield(messageOf(entry.Message)) {
				return
			}
		}
	}
	var shown int64
	sent, unknown, err := producer.SendAll(ctx, topic, messages, func(receipts []client.Receipt) {
		for _, receipt := range receipts {
			if env.JSON {
				env.Out.JSON(viewReceipt(topic, receipt))
			}
			if receipt.Duplicate {
				counts.duplicates++
			}
			counts.replaced += receipt.Replaced
		}
		lines, shown = lines[len(receipts):], shown+int64(len(receipts))
		bar.Set(shown, int64(total))
	})
	if err != nil {
		return counts, stoppedAt(lines, sent, unknown, total, err)
	}
	return counts, readErr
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

// stoppedAt returns an error that says which lines were stored, so that the user can send the
// rest. The lines are those from the first message that is not known to be stored.
func stoppedAt(lines []int, sent, unknown, total int, cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = cmdutil.ErrInterrupted
	}
	switch {
	case unknown > 0:
		return fmt.Errorf("%w\nSent %d of %d messages. Lines %d to %d may have been stored too, and no later one was",
			cause, sent, total, lines[0], lines[unknown-1])
	case sent == 0:
		return nothingSent(cause)
	}
	return fmt.Errorf("%w\nSent %d of %d messages: all before line %d, and none from there on", cause, sent, total, lines[0])
}
