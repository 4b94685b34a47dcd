package remoting

import "github.com/go-json-experiment/json/jsontext"

// parseCompactHeader reads the JSON that most clients write, which has no spaces, and only strings
// and integers, in a fraction of a general decoder's time. It reports false for any other header, valid or not.
func parseCompactHeader(f *Frame, text string) bool {
	s := compactScanner{text}
	for more := s.skip('{'); more; more = s.skip(',') {
		name, ok := s.name()
		if ok && name == "extFields" {
			ok = s.fields(f)
		} else if ok {
			var value string
			value, ok = s.value()
			ok = ok && f.setMember(name, value) == nil
		}
		if !ok {
			return false
		}
		if s.rest == "}" {
			return true
		}
	}
	return false
}

type compactScanner struct{ rest string }

func (s *compactScanner) skip(next byte) bool {
	if s.rest == "" || s.rest[0] != next {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *compactScanner) fields(f *Frame) bool {
	if !s.skip('{') {
		return false
	}
	for first := true; !s.skip('}'); first = false {
		if !first && !s.skip(',') {
			return false
		}
		name, named := s.name()
		value, ok := s.value()
		if !named || !ok || f.addField(name, value) != nil {
			return false
		}
	}
	return true
}

func (s *compactScanner) name() (string, bool) {
	name, ok := s.quoted()
	return name, ok && s.skip(':')
}

func (s *compactScanner) value() (string, bool) {
	text := s.rest
	if text != "" && text[0] == '"' {
		return s.quoted()
	}
	s.skip('-')
	if s.skip('0') {
		return text[:len(text)-len(s.rest)], true
	}
	digits := 0
	for digits < len(s.rest) && '0' <= s.rest[digits] && s.rest[digits] <= '9' {
		digits++
	}
	s.rest = s.rest[digits:]
	return text[:len(text)-len(s.rest)], digits > 0
}

func (s *compactScanner) quoted() (string, bool) {
	text := s.rest
	if text == "" || text[0] != '"' {
		return "", false
	}
	end := 1 + plainPrefix(text[1:])
	if end < len(text) && text[end] == '"' {
		s.rest = text[end+1:]
		return text[1:end], true
	}
	for ; end < len(text) && text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	if end >= len(text) {
		return "", false
	}
	s.rest = text[end+1:]
	return unquote(text[:end+1])
}

// plainPrefix counts the leading bytes that are ASCII, and that JSON does not escape.
func plainPrefix(text string) int {
	for i := range len(text) {
		if b := text[i]; b < ' ' || b > '~' || b == '"' || b == '\\' {
			return i
		}
	}
	return len(text)
}

func unquote(quoted string) (string, bool) {
	var room [256]byte
	text, err := jsontext.AppendUnquote(room[:0], quoted)
	return string(text), err == nil
}
