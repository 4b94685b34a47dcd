package remoting

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/fault"
)

func appendJSONHeader(to []byte, f *Frame) []byte {
	to = strconv.AppendInt(append(to, `{"code":`...), int64(f.Code), 10)
	to = strconv.AppendInt(append(to, `,"flag":`...), int64(f.Flag), 10)
	to = appendQuoted(append(to, `,"language":`...), cmp.Or(f.Language, ownLanguage))
	to = strconv.AppendInt(append(to, `,"opaque":`...), int64(f.Opaque), 10)
	to = strconv.AppendInt(append(to, `,"version":`...), int64(f.Version), 10)
	if f.Remark != "" {
		to = appendQuoted(append(to, `,"remark":`...), f.Remark)
	}
	to = append(to, `,"extFields":{`...)
	for i, field := range f.Fields {
		if i > 0 {
			to = append(to, ',')
		}
		to = appendQuoted(append(appendQuoted(to, field.Name), ':'), field.Value)
	}
	return append(to, "}}"...)
}

func appendQuoted(to []byte, text string) []byte {
	if plainPrefix(text) == len(text) {
		return append(append(append(to, '"'), text...), '"')
	}
	to, _ = jsontext.AppendQuote(to, text) // It replaces what is not UTF-8.
	return to
}

// headerParser reads a JSON header with one copy of it, and one more of each string that has escapes.
type headerParser struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
	text    string
	scratch []byte
}

var (
	headerParsers = sync.Pool{New: func() any { return new(headerParser) }}
	// Text that is not UTF-8 is left for the check of its field, which can name it.
	headerOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	errNested     = errors.New("it nests an object or a list where text or a number belongs")
)

func parseJSONHeader(f *Frame, header []byte) error {
	text := string(header)
	if parseCompactHeader(f, text) {
		return nil
	}
	*f = Frame{Fields: f.Fields[:0]}
	return parseAnyHeader(f, header, text)
}

func parseAnyHeader(f *Frame, header []byte, text string) error {
	p := headerParsers.Get().(*headerParser)
	p.input, p.text = *bytes.NewBuffer(header), text
	p.decoder.Reset(&p.input, headerOptions...)
	err := p.object(func(name string) error { return p.member(f, name) })
	if err == nil && strings.TrimSpace(p.text[p.decoder.InputOffset():]) != "" {
		err = errors.New("something follows its end")
	}
	p.input, p.text = bytes.Buffer{}, ""
	p.decoder.Reset(&p.input)
	headerParsers.Put(p)
	if _, refused := errors.AsType[*fault.Error](err); err != nil && !refused {
		return malformed("a frame's JSON header cannot be read: %s", fault.Quote(err.Error()))
	}
	return err
}

// object calls member at the value of each name. It takes null for an empty object.
func (p *headerParser) object(member func(name string) error) error {
	switch first, err := p.decoder.ReadToken(); {
	case err != nil || first.Kind() == 'n':
		return err
	case first.Kind() != '{':
		return errors.New("an object is missing")
	}
	for p.decoder.PeekKind() != '}' {
		name, _, err := p.scalar()
		if err == nil {
			err = member(name)
		}
		if err != nil {
			return err
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

func (p *headerParser) member(f *Frame, name string) error {
	if name == "extFields" {
		return p.object(func(name string) error {
			value, null, err := p.scalar()
			if err != nil || null {
				return err
			}
			return f.addField(name, value)
		})
	}
	value, null, err := p.scalar()
	if errors.Is(err, errNested) && name != "code" && name != "opaque" && name != "flag" {
		return p.skip()
	}
	if err != nil || null {
		return err
	}
	return f.setMember(name, value)
}

// setMember ignores a name that it does not know.
func (f *Frame) setMember(name, value string) (err error) {
	var number int32
	switch name {
	case "code":
		number, err = headerNumber(name, value)
		f.Code = int(number)
	case "version":
		number, err = headerNumber(name, value)
		f.Version = int(number)
	case "opaque":
		f.Opaque, err = headerNumber(name, value)
	case "flag":
		f.Flag, err = headerNumber(name, value)
	case "remark":
		f.Remark = value
	case "language":
		if f.Language = value; value != "" && value[0] <= '9' {
			code, _ := strconv.Atoi(value)
			f.Language = languageName(code)
		}
	}
	return err
}

func headerNumber(name, text string) (int32, error) {
	number, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("its %s is not a 32-bit integer", name)
	}
	return int32(number), nil
}

// scalar reads a string, or the text of a number or boolean, which the C++ client sends bare.
func (p *headerParser) scalar() (text string, null bool, err error) {
	if kind := p.decoder.PeekKind(); kind == '{' || kind == '[' {
		return "", false, errNested
	}
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return "", false, err
	}
	end := int(p.decoder.InputOffset())
	switch text = p.text[end-len(raw) : end]; {
	case text[0] != '"':
		return text, text == "null", nil
	case strings.IndexByte(text, '\\') < 0:
		return text[1 : len(text)-1], false, nil
	}
	p.scratch, _ = jsontext.AppendUnquote(p.scratch[:0], raw) // It replaces what is not UTF-8.
	if text = string(p.scratch); cap(p.scratch) > 64<<10 {
		p.scratch = nil
	}
	return text, false, nil
}

// skip passes over an object or a list.
func (p *headerParser) skip() error {
	for depth := p.decoder.StackDepth(); ; {
		switch _, err := p.decoder.ReadToken(); {
		case err != nil || p.decoder.StackDepth() == depth:
			return err
		case p.decoder.StackDepth() > JSONDepth:
			return tooDeep()
		}
	}
}
