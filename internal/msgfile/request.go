package msgfile

import (
	"bytes"
	"fmt"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ParseRequest parses the body of a send over HTTP, which must be valid JSON: one message, or a list
// of them. Its errors are those of package fault, and it stops at the first limit that is passed.
func ParseRequest(body []byte) (messages []*apipb.Message, isList bool, _ error) {
	const between = ", \t\r\n"
	rest, isList := bytes.CutPrefix(bytes.TrimLeft(body, between), []byte("["))
	parser, items := &File{request: true}, 0
	for rest = bytes.TrimLeft(rest, between); len(rest) > 0 && rest[0] != ']'; rest = bytes.TrimLeft(rest, between) {
		message, length, err := parser.parseObject(rest)
		if err != nil && isList {
			err = fmt.Errorf("message %d: %w", len(messages)+1, err)
		}
		if err != nil {
			return nil, isList, fault.New(apipb.Code_BAD_REQUEST, "%v", err)
		}
		messages, rest, items = append(messages, message), rest[length:], items+len(message.Keys)+len(message.Properties)
		if len(messages) > limits.ClientBatch || items > limits.RequestItems {
			return nil, isList, fault.New(apipb.Code_REQUEST_TOO_LARGE,
				"the list is over the limit of %d messages, or of %d keys and properties in all; split it", limits.ClientBatch, limits.RequestItems)
		}
	}
	return messages, isList, nil
}

// advice returns words that make sense only for a file, or nothing for a request.
func (f *File) advice(words string) string {
	if f.request {
		return ""
	}
	return words
}
