package msgfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func readJSONLines(content []byte) ([]Entry, error) {
	var entries []Entry
	number := 0
	for line := range bytes.Lines(content) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		message, err := parseObject(line)
		if err != nil {
			return nil, atLine(number, err)
		}
		entries = append(entries, Entry{number, message})
	}
	return entries, nil
}

// parseObject walks the keys itself, since a map would hide one given twice.
func parseObject(line []byte) (*apipb.Message, error) {
	if err := json.Unmarshal(line, new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("%w; write one whole JSON object a line", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, errors.New(`this is not an object such as {"body":"hello"}`)
	}
	var names, texts []string
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		name, err := fieldName(fmt.Sprint(key), names)
		if err != nil {
			return nil, err
		}
		text, err := valueText(name, value)
		if err != nil {
			return nil, err
		}
		names, texts = append(names, name), append(texts, text)
	}
	return build(names, texts)
}

// valueText unquotes a string, and leaves any other value as it was written. So
// a body may be an object, and a numeric key keeps all its digits.
func valueText(name string, value json.RawMessage) (string, error) {
	switch value[0] {
	case '"', 'n':
		var text string
		err := json.Unmarshal(value, &text)
		return text, err
	case '{', '[':
		if name != "body" && name != "keys" && name != "properties" {
			return "", fmt.Errorf("%s: give a single value; only body, keys and properties hold several", name)
		}
	}
	return string(value), nil
}
