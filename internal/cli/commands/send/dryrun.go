package send

import (
	"cmp"
	"context"
	"strconv"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/msgfile"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// plannedView is a message as --dry-run shows it. Apart from Line, its fields are those of a
// message file.
type plannedView struct {
	Line         int               `json:"line"`
	ID           string            `json:"id,omitempty"`
	Body         *string           `json:"body,omitempty"`
	BodyBase64   string            `json:"body_base64,omitempty"`
	Tag          string            `json:"tag"`
	Keys         []string          `json:"keys"`
	Properties   map[string]string `json:"properties"`
	Delay        string            `json:"delay,omitempty"`
	At           string            `json:"at,omitempty"`
	MessageGroup string            `json:"message_group,omitempty"`
	LiteTopic    string            `json:"lite_topic,omitempty"`
	Priority     *int32            `json:"priority,omitempty"`
	Replace      bool              `json:"replace,omitempty"`
	ReplaceKey   string            `json:"replace_key,omitempty"`

	content views.Message
}

func viewPlanned(entry msgfile.Entry) plannedView {
	m := views.NewMessage(&apipb.Delivery{Message: entry.Message})
	view := plannedView{
		Line: entry.Line, ID: m.MessageID, Body: m.Body, BodyBase64: m.BodyBase64, Tag: m.Tag, Keys: m.Keys,
		Properties: limits.StoredProperties(&apipb.Message{Properties: m.Properties}),
		At:         m.Due, MessageGroup: m.MessageGroup, LiteTopic: m.LiteTopic, Priority: m.Priority, content: m,
		Replace: limits.Replaces(entry.Message), ReplaceKey: limits.NamedReplaceKey(entry.Message),
	}
	if delay := entry.Message.DelayMs; delay != nil {
		view.Delay = units.FormatMillis(*delay)
	}
	return view
}

func (p plannedView) Cells() []any {
	delivery := "at once"
	switch {
	case p.Delay != "":
		delivery = "in " + p.Delay
	case p.At != "":
		delivery = "at " + p.At
	case p.MessageGroup != "":
		delivery = "message group " + p.MessageGroup
	case p.LiteTopic != "":
		delivery = "lite topic " + p.LiteTopic
	case p.Priority != nil:
		delivery = "priority " + strconv.Itoa(int(*p.Priority))
	}
	if p.Replace {
		delivery += ", replacing"
	}
	return append([]any{p.Line, delivery}, p.content.ContentCells()...)
}

// showEntries prints the messages of a validated file, for --dry-run.
func showEntries(ctx context.Context, env *cmdutil.Env, topic string, entries fileEntries, total int) error {
	table := env.Out.Table(append([]string{"LINE", "DELIVERY"}, views.ContentHeader...)...)
	var page []msgfile.Entry
	shown := 0
	for entry, err := range entries {
		if err != nil {
			return err
		}
		if page, shown = append(page, entry), shown+1; len(page) == limits.Batch || shown == total {
			if err := cmp.Or(env.PrintRows(table, cmdutil.RowsOf(page, viewPlanned)), ctx.Err()); err != nil {
				return err
			}
			page = page[:0]
		}
	}
	env.Note("This would send %s to %s. Nothing was sent.", units.Count(total, "message"), topic)
	return nil
}
