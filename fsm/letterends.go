package fsm

import (
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// What look-ups learn of a dead letter's making and of its end, from feature level 3.

// pastOf returns what a dead letter keeps of its source, whose history in the group is given.
func pastOf(source *statepb.Record, entry queue.Entry, history *apipb.History) *statepb.Past {
	past := &statepb.Past{Original: entry.Position + 1, StoredMs: source.StoredMs, VisibleMs: entry.Visible, History: history}
	if source.Origin != nil {
		past.Original, past.StoredMs, past.VisibleMs = source.Past.GetOriginal(), source.Past.GetStoredMs(), source.Past.GetVisibleMs()
	}
	// A source that is itself a dead letter has the history of another group.
	if source.RedrivenTo != 0 {
		past.History = queue.Join(source.Past.GetHistory(), history)
	}
	return past
}

// endLetter adds the end of the dead letter at a position to the history of the copy that it was made from.
func endLetter(s *state.State, position uint64, letter *statepb.Record, how apipb.EventKind) error {
	origin := letter.Origin
	topic, _ := s.Catalog.Topics.Get(origin.GetTopic())
	group := ownerOf(s, letter)
	if s.Root.FeatureLevel < 3 || topic == nil || group == nil || !s.Queues.Index(topic.Id).Holds(origin.Offset) {
		return nil
	}
	reader := group.Id
	if client := s.Clients.Get(group.Id, origin.ClientId); client != nil {
		reader = client.Id
	}
	cursor := s.Queues.Cursor(reader, topic.Id)
	if cursor == nil {
		return nil
	}
	unlinked := letter.Past == nil
	if unlinked {
		if _, source, err := s.ReadAt(topic.Id, origin.Offset); err != nil || source.Id != letter.Id {
			return err
		}
	}
	cursor.Story(origin.Offset).EndLetter(position, unlinked, how)
	return nil
}

// expireLetter comes before retention deletes a dead letter.
func expireLetter(s *state.State, position uint64) error {
	letter, err := record.ReadLive(s.Log(), position)
	if err != nil {
		return err
	}
	return deleteLetter(s, position, letter, apipb.Removal_REMOVAL_EXPIRED)
}

// deleteLetter comes before the dead letter at a position is purged, or expires.
func deleteLetter(s *state.State, position uint64, letter *statepb.Record, how apipb.Removal) error {
	if s.Root.FeatureLevel < 3 {
		return nil
	}
	s.NoteRemoval(position, how)
	if group := ownerOf(s, letter); group != nil { // A redrive of it must no longer pass for the repeat of an earlier one.
		s.Recent.Drop(state.RedrivenKey(group.Id, letter.Id))
	}
	return endLetter(s, position, letter, state.LetterEnd(how))
}

// ownerOf returns the group in whose queue a dead letter is, or nil.
func ownerOf(s *state.State, letter *statepb.Record) *statepb.Group {
	group, _ := s.Catalog.Groups.Get(s.Catalog.TopicsByID[letter.TopicId].Name[len(limits.DeadLetterPrefix):])
	return group
}
