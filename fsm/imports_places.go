package fsm

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// An imported timer fires both here and on the source, in either order. A group that consumes it
// on the source has finished it here, which needs the offset that firing gives it.

// noteImportedTimers follows a Fire, whose timers are the last messages of the topic.
func noteImportedTimers(s *state.State, topic uint64, fired []timer.Timer) error {
	if len(fired) == 0 || !s.Imported[topic] {
		return nil
	}
	rows := imports.Of(s.KV, topic)
	end, first := rows.Ledger().TimersEnd, s.Queues.Index(topic).Next()-uint64(len(fired))
	for i, t := range fired {
		if t.Position >= end {
			continue
		}
		imported, offset := rows.Timer(t.Position), first+uint64(i)
		if imported == nil {
			continue
		}
		rows.SetTimer(t.Position, &statepb.ImportTimer{Offset: &offset})
		for _, group := range imported.FinishedBy {
			if cursor := s.Queues.Cursor(group, topic); cursor != nil {
				if err := finishAt(s, cursor, offset); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// settleImported replaces a timer that has fired by its offset, and then drops the timer's row.
func settleImported(rows imports.Topic, place *statepb.ImportPlace) *statepb.ImportPlace {
	if at, isTimer := place.GetPlace().(*statepb.ImportPlace_Timer); isTimer {
		if imported := rows.Timer(at.Timer); imported != nil && imported.Offset != nil {
			rows.DeleteTimer(at.Timer)
			return imports.AtOffset(*imported.Offset)
		}
	}
	return place
}

// finishImported finishes a message for a group, now or when it fires.
func finishImported(s *state.State, cursor *queue.Cursor, place *statepb.ImportPlace) error {
	at, isTimer := place.Place.(*statepb.ImportPlace_Timer)
	if !isTimer {
		return finishAt(s, cursor, place.GetOffset())
	}
	rows := imports.Of(s.KV, cursor.Topic)
	switch imported := rows.Timer(at.Timer); {
	case imported == nil:
	case imported.Offset != nil:
		return finishAt(s, cursor, *imported.Offset)
	case !slices.Contains(imported.FinishedBy, cursor.Group):
		imported.FinishedBy = append(imported.FinishedBy, cursor.Group)
		rows.SetTimer(at.Timer, imported)
	}
	return nil
}

func finishAt(s *state.State, cursor *queue.Cursor, offset uint64) error {
	index := s.Queues.Index(cursor.Topic)
	if cursor.Finished(offset) || !index.Holds(offset) {
		return nil
	}
	entry, err := index.Get(offset)
	if err == nil {
		cursor.Drop(offset, entry, s.Root.Clock)
	}
	return err
}
