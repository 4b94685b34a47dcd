package fsm

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// importItems takes one item a line: an action, an offset, and settings as on a command's line.
// An item with no id has no message. Readers are written group:offset.
func (s *script) importItems(a args) ([]string, error) {
	request := &apipb.ImportRequest{
		Topic: a.text("topic"), Stream: a.text("stream"), Next: uint64(a.number("next", 0)),
		Expected: ifGiven(a, "expected", func() uint64 { return uint64(a.number("expected", 0)) }),
	}
	for _, text := range a.list("readers") {
		reader := &apipb.ImportReader{}
		_, err := fmt.Sscanf(strings.Replace(text, ":", " ", 1), "%s %d", &reader.Group, &reader.Offset)
		s.must(err)
		request.Readers = append(request.Readers, reader)
	}
	command := &statepb.Import{Request: request}
	for line := range strings.Lines(a.Input) {
		item, message := s.parseImportItem(a, strings.Fields(line))
		request.Items, command.Messages = append(request.Items, item), append(command.Messages, message)
	}
	result, err := s.propose(a, &statepb.Command{Kind: &statepb.Command_Import{Import: command}})
	verdict := "stale"
	if imported := result.GetImported(); imported.GetApplied() {
		verdict = "stored " + showImportCounts(imported.Stored)
	}
	return []string{verdict, showImportPosition(result.GetImported().GetPosition())}, err
}

func (s *script) parseImportItem(a args, words []string) (*apipb.ImportItem, *statepb.Produced) {
	item := &apipb.ImportItem{Action: apipb.ImportAction(apipb.ImportAction_value["IMPORT_ACTION_"+strings.ToUpper(words[0])])}
	message := &apipb.Message{Body: []byte("body")}
	var key, due string
	targets := map[string]any{
		"offset": &item.Offset, "id": &message.Id, "key": &key, "due": &due, "group": &item.Group, "attempts": &item.Attempts,
		"origin": &item.OriginTopic, "rolls": &item.Rolls, "receipt": &item.Receipt, "refused": &item.Refused,
	}
	words[1] = "offset=" + words[1]
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		_, err := fmt.Sscan(value, targets[name])
		s.must(err)
	}
	if key != "" {
		item.Key = &apipb.ImportKey{Name: fmt.Appendf(nil, "%16s", key)}
	}
	if due != "" {
		message.DueMs = new(epoch + a.parseMillis(due))
	}
	if message.Id == "" {
		return item, &statepb.Produced{}
	}
	return item, produced(message)
}

func (s *script) importStatus(a args) ([]string, error) {
	status, err := s.Query().ImportStatus(&apipb.ImportStatusRequest{Topic: a.text("topic"), After: a.text("after")})
	lines := []string{"scheduled " + showImportCounts(status.GetScheduled()), "refused " + showImportCounts(status.GetRefused())}
	for _, position := range status.GetPositions() {
		lines = append(lines, showImportPosition(position))
	}
	return lines, err
}

func showImportCounts(counts *apipb.ImportCounts) string {
	return fmt.Sprintf("messages=%d timers=%d retries=%d dead-letters=%d", counts.GetMessages(), counts.GetTimers(), counts.GetRetries(), counts.GetDeadLetters())
}

func showImportPosition(position *apipb.ImportPosition) string {
	if position == nil {
		return "no position"
	}
	text := fmt.Sprintf("%s: next=%d held=%d", position.Stream, position.Next, position.Held)
	for _, reader := range position.Readers {
		text += fmt.Sprintf(" %s@%d+%d", reader.Group, reader.Offset, reader.Held)
	}
	return text
}
