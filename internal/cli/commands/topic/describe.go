package topic

import (
	"cmp"
	"fmt"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func describe(out *output.Printer, t views.Topic) {
	maxBytes, liteIdle := "no limit", "the retention"
	if t.MaxBytes > 0 {
		maxBytes = units.FormatSize(uint64(t.MaxBytes))
	}
	if t.LiteIdleMs > 0 {
		liteIdle = units.FormatMillis(t.LiteIdleMs)
	}
	table := out.Table()
	table.Row("Name", t.Name)
	table.Row("Type", t.Type)
	table.Row("Created", t.Created)
	table.Row("Messages", t.Messages)
	table.Row("Size", units.FormatSize(t.Bytes))
	if len(t.Shards) > 0 {
		table.Row("Shards", shardid.List(t.Shards))
	}
	if len(t.Parts) == 0 { // Offsets count within a shard.
		table.Row("First offset", t.FirstOffset)
		table.Row("Next offset", t.NextOffset)
	}
	table.Row("Timers pending", t.TimersPending)
	table.Row("Timer size", units.FormatSize(t.TimerBytes))
	if t.TimersHeld {
		table.Row("Timers paused", "true, by a restore or a recovery; see `ferry timer resume --help`")
	} else {
		table.Row("Timers paused", t.TimersPaused)
	}
	table.Row("Schedules", t.Schedules)
	table.Row("Lite topics", t.LiteTopics)
	table.Row("Retention", views.FormatRetention(t.RetentionMs))
	table.Row("Max bytes", maxBytes)
	table.Row("Keep unacked", t.KeepUnacked)
	table.Row("Lite idle", liteIdle)
	if len(t.Parts) > 0 {
		table.Row("Queues", fmt.Sprint(t.Queues, " on each shard"))
	} else {
		table.Row("Queues", t.Queues)
	}
	if holder := t.Holder; holder != nil {
		table.Row("Held most by", fmt.Sprintf("%s: %d unfinished, %d of them past the retention", cmp.Or(holder.Group, "(no group yet)"), holder.Messages, holder.Overdue))
	}
	if t.PartlyHidden {
		table.Row("Hidden", "groups that you have no grant on")
	}
	table.Print()
	if len(t.Parts) > 0 {
		out.Linef("")
		parts := out.Table("SHARD", "MESSAGES", "SIZE", "TIMERS", "FIRST OFFSET", "NEXT OFFSET")
		for _, part := range t.Parts {
			parts.Row(part.Shard, part.Messages, units.FormatSize(part.Bytes), part.TimersPending, part.FirstOffset, part.NextOffset)
		}
		parts.Print()
	}
}
