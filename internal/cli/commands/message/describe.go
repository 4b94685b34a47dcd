package message

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/views"
)

func describe(out *output.Printer, f views.Found) {
	table := out.Table()
	optional := func(name, value string) {
		if value != "" {
			table.Row(name, value)
		}
	}
	table.Row("Message id", f.MessageID)
	table.Row("Topic", f.Topic)
	optional("Dead letter from", f.OriginTopic)
	optional("Message group", f.MessageGroup)
	optional("Lite topic", f.LiteTopic)
	optional("Priority", f.PriorityCell())
	if f.Flag != 0 {
		table.Row("Flag", f.Flag)
	}
	table.Row("Stored", f.StoredAt)
	optional("Due", f.Message.Due)
	switch {
	case f.VisibleAt != nil:
		table.Row("State", fmt.Sprintf("visible since %s, at offset %d", *f.VisibleAt, *f.Offset))
	case f.TransactionID != "":
		table.Row("State", "half: no group sees it until its transaction "+f.TransactionID+" is committed")
	default:
		table.Row("State", "scheduled: no group sees it until its timer fires")
	}
	optional("Handle", f.Handle)
	for i, cell := range f.ContentCells() {
		table.Row(views.ContentHeader[i][:1]+strings.ToLower(views.ContentHeader[i][1:]), cell)
	}
	if f.VisibleAt != nil && len(f.Groups) == 0 {
		table.Row("Groups", "none has read this topic yet")
	}
	table.Print()

	if len(f.Groups) > 0 {
		out.Linef("")
	}
	table = out.Table("GROUP", "STATE", "ATTEMPT", "WHY")
	for _, status := range f.Groups {
		name := status.Group
		if status.ClientID != "" {
			name += " (" + status.ClientID + ")"
		}
		table.Row(name, status.State, status.Attempt, status.Explanation)
	}
	table.Print()
}
