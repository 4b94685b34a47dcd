package fsm

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// importHandler stores what an import has read from another broker.
type importHandler struct {
	state    *state.State
	messages *messageWriter
	catalog  *catalogHandler
	send     *sendHandler
}

// store applies a stretch of a stream if that starts at the topic's position. So of several
// commands with the same stretch, only the first does anything.
func (h *importHandler) store(command *statepb.Import, result *statepb.Result) error {
	s, request := h.state, command.GetRequest()
	topic, err := h.topicFor(request.GetTopic())
	if err != nil {
		return err
	}
	rows := imports.Of(s.KV, topic.Id)
	stream := rows.Stream(request.Stream)
	result.Imported = &apipb.ImportResponse{Applied: (stream != nil) == (request.Expected != nil) && stream.GetNext() == request.GetExpected()}
	if result.Imported.Applied {
		cursors, err := h.tieGroups(topic, request)
		if err != nil {
			return err
		}
		s.Imported[topic.Id] = true
		if stream = rows.Stream(request.Stream); stream == nil {
			stream = &statepb.ImportStream{Oldest: request.Oldest, Queue: request.Queue}
		}
		batch := &importBatch{
			state: s, messages: h.messages, send: h.send, topic: topic, cursors: cursors,
			rows: rows, ledger: rows.Ledger(), stream: stream, runs: rows.Runs(request.Stream), stored: &apipb.ImportCounts{},
		}
		if err := batch.apply(command); err != nil {
			return err
		}
		if err := h.advanceReaders(topic.Id, stream, request, cursors); err != nil {
			return err
		}
		rows.SetStream(request.Stream, stream)
		result.Imported.Stored = batch.stored
	}
	result.Imported.Position = imports.Describe(request.Stream, stream, func(id uint64) string { return s.Catalog.GroupsByID[id].GetName() })
	return nil
}

// topicFor creates only a dead-letter queue, which no other call can.
func (h *importHandler) topicFor(name string) (*statepb.Topic, error) {
	if state.IsDeadLetterTopic(name) {
		return h.catalog.topicOrCreate(name)
	}
	return h.state.Catalog.Topic(name)
}

// tieGroups returns the cursor of each group that a request names. It ties all or none.
func (h *importHandler) tieGroups(topic *statepb.Topic, request *apipb.ImportRequest) (map[string]*queue.Cursor, error) {
	s := h.state
	var names []string
	for _, reader := range request.Readers {
		names = append(names, reader.Group)
	}
	for _, item := range request.Items {
		if item.Group != "" {
			names = append(names, item.Group)
		}
	}
	groups, untied := make([]*statepb.Group, len(names)), make(map[uint64]bool)
	for i, name := range names {
		group, err := s.Catalog.Group(name)
		if err != nil {
			return nil, err
		}
		if group.Config.GetBroadcast() {
			return nil, refusal.ImportIntoBroadcast(name)
		}
		if groups[i] = group; s.Queues.Cursor(group.Id, topic.Id) == nil {
			untied[group.Id] = true
		}
	}
	if err := s.CheckRoomForCursors(len(untied)); err != nil {
		return nil, err
	}
	// A group that has forgotten the topic has lost what earlier imports finished for it.
	if len(untied) > 0 {
		imports.Of(s.KV, topic.Id).ForgetReaders(untied)
	}
	cursors := make(map[string]*queue.Cursor)
	for _, group := range groups {
		h.catalog.tie(topic, group)
		cursors[group.Name] = s.Queues.Cursor(group.Id, topic.Id)
	}
	return cursors, nil
}

// advanceReaders finishes, for each group, what it has consumed on the source since its last offset.
func (h *importHandler) advanceReaders(topic uint64, stream *statepb.ImportStream, request *apipb.ImportRequest, cursors map[string]*queue.Cursor) error {
	s, room := h.state, limits.ImportFinishes
	stream.Readers = slices.DeleteFunc(stream.Readers, func(reader *statepb.ImportStream_Reader) bool {
		return s.Catalog.GroupsByID[reader.GroupId] == nil
	})
	for _, asked := range request.Readers {
		cursor := cursors[asked.Group]
		reader, to := imports.ReaderOf(stream, cursor.Group), min(asked.Offset, stream.Next)
		if to <= reader.Offset {
			continue
		}
		places, reached := imports.Of(s.KV, topic).Places(request.Stream, reader.Offset, to, room)
		for _, place := range places {
			if err := finishImported(s, cursor, place); err != nil {
				return err
			}
		}
		reader.Offset, reader.Passed, room = reached, reader.Passed+uint64(len(places)), room-len(places)
		s.Changes.AddCursor(cursor)
	}
	return nil
}
