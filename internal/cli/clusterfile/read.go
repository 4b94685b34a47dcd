package clusterfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/textfile"
	"github.com/ferrymq/ferry/internal/units"
)

// Read parses a file, and names it so in errors. Sections and keys ignore case, and keys may have
// underscores for hyphens.
//
// It walks the parser's expressions, since toml.Unmarshal keeps no line numbers and takes time
// that grows with the square of the number of tables.
func Read(name string, raw []byte) (*File, error) {
	text, err := textfile.Decode(raw, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := reader{text: text, line: 1, headed: map[*Table]bool{}}
	r.parser.Reset(text)
	var header []string
	skipping := false // The keys under a bad header would only repeat its error.
	for r.parser.NextExpression() {
		switch node := r.parser.Expression(); {
		case node.Kind != unstable.KeyValue:
			header = r.pathOf(nil, node)
			skipping = !r.note(r.readHeader(header, node.Kind == unstable.ArrayTable))
		case !skipping:
			r.readPair(header, node)
		}
	}
	if syntax, failed := errors.AsType[*unstable.ParserError](r.parser.Error()); failed {
		r.moveTo(r.parser.Range(syntax.Highlight).Offset)
		line, _, _ := bytes.Cut(text[bytes.LastIndexByte(text[:r.offset], '\n')+1:], []byte("\n"))
		r.note(fmt.Errorf(`%s is not TOML: %s; put text, and a name that has %% or |, in straight quotes, as in retention = "7d"`,
			fault.Quote(strings.TrimSuffix(string(line), "\r")), syntax.Message))
	}
	if len(r.file.tables) == 0 && !r.file.Ended && len(r.problems.list) == 0 {
		r.problems.Add(0, errors.New("it describes nothing; `ferry export` writes a file to start from"))
	}
	return &r.file, r.problems.Err(name)
}

type reader struct {
	parser   unstable.Parser
	text     []byte
	file     File
	problems Problems
	// headed has the tables whose header has been read.
	headed map[*Table]bool
	// line is the line of text[offset].
	line, offset int
}

func (r *reader) moveTo(offset uint32) {
	if to := int(offset); to > r.offset {
		r.line, r.offset = r.line+bytes.Count(r.text[r.offset:to], []byte("\n")), to
	}
}

// note reports whether err is nil, and else adds it to the problems.
func (r *reader) note(err error) bool {
	if err != nil {
		r.problems.Add(r.line, err)
	}
	return err == nil
}

// pathOf appends the parts of a node's dotted key to a copy of path, and moves to its line.
func (r *reader) pathOf(path []string, node *unstable.Node) []string {
	path = slices.Clip(path)
	for parts := node.Key(); parts.Next(); {
		r.moveTo(parts.Node().Raw.Offset)
		path = append(path, string(parts.Node().Data))
	}
	return path
}

func normal(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

// locate returns the table that a path is in, which it adds if need be, and the rest of the path.
// The table is nil if the path is only a section, such as [topics].
func (r *reader) locate(path []string) (_ *Table, rest []string, _ error) {
	position := slices.IndexFunc(Kinds, func(kind Kind) bool { return kind.section() == normal(path[0]) })
	if position < 0 {
		headers := make([]string, len(Kinds))
		for i, kind := range Kinds {
			headers[i] = NewTable(kind, "NAME").Header()
		}
		return nil, nil, fmt.Errorf("unknown key %s; the file's tables are %s and [end]", fault.Quote(path[0]), strings.Join(headers, ", "))
	}
	kind, name, rest := Kinds[position], "", path[1:]
	if kind != Settings {
		if len(rest) == 0 {
			return nil, nil, nil
		}
		name, rest = rest[0], rest[1:]
	}
	table := r.file.Get(kind, name)
	if table == nil {
		table = NewTable(kind, name)
		table.Line = r.line
		r.file.Put(table)
	}
	return table, rest, nil
}

func (r *reader) readHeader(path []string, doubled bool) error {
	if len(path) == 1 && normal(path[0]) == "end" {
		r.file.Ended = true
		return nil
	}
	table, rest, err := r.locate(path)
	switch {
	case err != nil:
		return err
	case doubled:
		return errors.New("a table has one pair of brackets with its name inside, as in [topics.orders]")
	case table == nil:
		return nil
	case len(rest) > 0:
		if key, _ := table.key(rest[0]); key.setEntry != nil && len(rest) == 1 {
			return key.setList(nil)
		}
		return fmt.Errorf(`%s has no table %s; put a name that has a dot in quotes, as in [topics."eu.prod%%orders"]`, table.Header(), fault.Quote(strings.Join(rest, ".")))
	case r.headed[table]:
		return fmt.Errorf("%s is on line %d too; keep one", table.Header(), table.Line)
	}
	r.headed[table] = true
	return nil
}

func (r *reader) readPair(header []string, pair *unstable.Node) {
	path, value := r.pathOf(header, pair), pair.Value()
	switch {
	case value.Kind == unstable.InlineTable:
		if r.note(r.readHeader(path, false)) {
			for pairs := value.Children(); pairs.Next(); {
				r.readPair(path, pairs.Node())
			}
		}
	case normal(path[0]) == "end":
		r.note(fmt.Errorf("key %s belongs to nothing; put it under its table, above [end]", fault.Quote(path[len(path)-1])))
	case len(path) == 1 && normal(path[0]) == "partial":
		var err error
		if r.file.Partial, err = units.ParseBool(string(value.Data)); err != nil {
			r.note(fmt.Errorf("key partial: %w", err))
		}
	default:
		r.note(r.readKey(path, value))
	}
}

func (r *reader) readKey(path []string, value *unstable.Node) error {
	table, rest, err := r.locate(path)
	if err != nil {
		return err
	}
	if len(rest) == 0 {
		return fmt.Errorf("%s must be a table with keys under it, as in [topics.orders]", fault.Quote(strings.Join(path, ".")))
	}
	key, err := table.key(rest[0])
	switch {
	case len(rest) == 2 && key.setEntry != nil:
		var text string
		if text, err = textOf(value); err == nil {
			err = key.setEntry(rest[1], text)
		}
	case len(rest) > 1:
		_, err = table.key(strings.Join(rest, "."))
		return err
	case err != nil:
		return err
	case key.Get() != nil:
		return fmt.Errorf("key %s is in %s twice; keep one", key.Name, table.Header())
	default:
		err = setKey(key, value)
	}
	if err != nil {
		return fmt.Errorf("key %s: %w", key.Name, err)
	}
	return nil
}

func (t *Table) key(spelling string) (Key, error) {
	var names []string
	name := normal(spelling)
	for _, key := range t.Keys() {
		if name == key.Name || name == key.plural && name != "" {
			return key, nil
		}
		names = append(names, key.Name)
	}
	return Key{}, fmt.Errorf("unknown key %s in %s; the keys are %s", fault.Quote(spelling), t.Header(), strings.Join(names, ", "))
}

func setKey(key Key, value *unstable.Node) error {
	if key.setList != nil && value.Kind == unstable.Array {
		texts := []string{}
		for items := value.Children(); items.Next(); {
			text, err := textOf(items.Node())
			if err != nil {
				return err
			}
			texts = append(texts, text)
		}
		return key.setList(texts)
	}
	text, err := textOf(value)
	switch {
	case err != nil:
		return err
	case key.setList != nil:
		return key.setList([]string{text})
	}
	return key.set(text)
}

// textOf returns a value as it would be typed after its flag.
func textOf(value *unstable.Node) (string, error) {
	switch value.Kind {
	case unstable.String, unstable.Bool:
		return string(value.Data), nil
	case unstable.Integer:
		return strings.ReplaceAll(string(value.Data), "_", ""), nil
	}
	return "", errors.New("give one string in quotes, a whole number, true or false")
}
