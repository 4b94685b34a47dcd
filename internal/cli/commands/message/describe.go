package message

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func describe(out *output.Printer, f views.Found) {
	describeMessage(out, f)
	if len(f.Groups) == 0 {
		return
	}
	out.Linef("")
	table := out.Table("GROUP", "STATE", "ATTEMPT", "WHY")
	for _, status := range f.Groups {
		table.Row(readerName(f, status), status.State, status.Attempt, status.Explanation)
	}
	table.Print()
	for _, status := range f.Groups {
		if len(status.History) > 0 {
			out.Linef("")
			out.Linef("History in %s:", readerName(f, status))
			describeHistory(out, status)
		}
	}
}

func describeMessage(out *output.Printer, f views.Found) {
	table := out.Table()
	optional := func(name, value string) {
		if value != "" {
			table.Row(name, value)
		}
	}
	// A dead letter or a redriven copy is younger than its original.
	unlessSame := func(name string, original *string, own string) {
		if original != nil && *original != own {
			table.Row(name, *original)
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
	unlessSame("Sent", f.SentAt, f.StoredAt)
	unlessSame("First visible", f.FirstVisibleAt, f.Message.VisibleAt)
	table.Row("Stored", f.StoredAt)
	optional("Due", f.Message.Due)
	switch {
	case f.RemovedAt != nil:
		table.Row("State", f.State+": "+f.RemovalExplanation)
		optional("Keys", strings.Join(f.Keys, ","))
		table.Print()
		return
	case f.VisibleAt != nil:
		table.Row("State", fmt.Sprintf("visible since %s, at offset %s", *f.VisibleAt, views.FormatOffset(*f.Offset, f.Shard)))
	case f.TransactionID != "":
		table.Row("State", "half: no group sees it until its transaction "+f.TransactionID+" is committed")
	default:
		table.Row("State", "scheduled: no group sees it until its timer fires")
	}
	optional("Handle", f.Handle)
	for i, cell := range f.ContentCells() {
		table.Row(views.ContentHeader[i][:1]+strings.ToLower(views.ContentHeader[i][1:]), cell)
	}
	if f.PartlyHidden {
		table.Row("Groups", "some are hidden by your grants")
	} else if f.VisibleAt != nil && len(f.Groups) == 0 {
		table.Row("Groups", "none has read this topic yet")
	}
	table.Print()
}

// readerName names the topic too, for a group that reads a dead-letter queue.
func readerName(f views.Found, status views.DeliveryStatus) string {
	name := status.Group
	if status.ClientID != "" {
		name += " (" + status.ClientID + ")"
	}
	if status.Topic != cmp.Or(f.OriginTopic, f.Topic) {
		name += " in " + status.Topic
	}
	return name
}

func describeHistory(out *output.Printer, status views.DeliveryStatus) {
	table := out.Table("TIME", "ATTEMPT", "CONSUMER", "EVENT", "WHAT HAPPENED")
	for i, event := range status.History {
		if i == views.EventsBeforeGap && status.HistoryOmitted > 0 {
			table.Row("...", "", "", "", "not kept: "+units.Count(int64(status.HistoryOmitted), "event"))
		}
		var attempt any = ""
		if event.Attempt > 0 {
			attempt = event.Attempt
		}
		table.Row(event.At, attempt, event.Consumer, event.Event, event.Explanation)
	}
	table.Print()
}
