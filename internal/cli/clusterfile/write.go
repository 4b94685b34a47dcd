package clusterfile

import (
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Lines yields the file as TOML. The same file always gives the same lines, and none of them has
// a character that a terminal would act on.
func (f *File) Lines() iter.Seq[string] {
	return func(yield func(string) bool) {
		more := true
		emit := func(lines ...string) {
			for _, line := range lines {
				more = more && yield(line)
			}
		}
		emit("# For `ferry apply`. A key that is left out keeps its value, or at first gets the default.")
		if f.Partial {
			emit("", "# The exporting user's grants may hide part of the cluster, so --prune refuses this file.", "partial = true")
		}
		for _, kind := range Kinds {
			for _, table := range f.Tables(kind) {
				emit("", table.Header())
				for _, key := range table.Keys() {
					if value := key.Get(); value != nil {
						emit(key.Name + " = " + FormatValue(value))
					}
				}
			}
		}
		if f.Ended {
			emit("", "[end] # Keep this last. It shows --prune that the file was not cut short.")
		}
	}
}

// Values returns what Lines writes, as nested maps.
func (f *File) Values() map[string]any {
	values := map[string]any{"partial": f.Partial}
	for _, kind := range Kinds {
		named := map[string]any{}
		values[kind.section()] = named
		for _, table := range f.Tables(kind) {
			given := named
			if kind != Settings {
				given = map[string]any{}
				named[table.Name] = given
			}
			for _, key := range table.Keys() {
				if value := key.Get(); value != nil {
					given[key.Name] = value
				}
			}
		}
	}
	return values
}

// FormatValue writes what Key.Get returns as TOML, on one line.
func FormatValue(value any) string {
	switch value := value.(type) {
	case string:
		return quote(value)
	case []string:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = quote(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	case map[string]string:
		var entries []string
		for _, name := range slices.Sorted(maps.Keys(value)) {
			entries = append(entries, formatKey(name)+" = "+quote(value[name]))
		}
		return "{" + strings.Join(entries, ", ") + "}"
	default:
		return fmt.Sprint(value)
	}
}

var bareKey = regexp.MustCompile(`^[\w-]+$`)

func formatKey(name string) string {
	if bareKey.MatchString(name) {
		return name
	}
	return quote(name)
}

var shortEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// quote escapes more than TOML's encoder does: every character that is not graphic, such as a
// bidirectional mark, which could make a reviewer misread the file.
func quote(text string) string {
	quoted := []byte{'"'}
	for _, r := range text {
		switch escape, short := shortEscapes[r]; {
		case short:
			quoted = append(quoted, escape...)
		case unicode.IsGraphic(r):
			quoted = append(quoted, string(r)...)
		case r <= 0xffff:
			quoted = fmt.Appendf(quoted, `\u%04X`, r)
		default:
			quoted = fmt.Appendf(quoted, `\U%08X`, r)
		}
	}
	return string(quoted) + `"`
}
