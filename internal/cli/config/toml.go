package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/textfile"
)

// ApplyTOML sets each unset flag from the key of the same name. Keys ignore case, and may have
// underscores for hyphens. An unknown key is an error.
func ApplyTOML(flags []*pflag.Flag, raw []byte) error {
	text, err := textfile.Decode(raw, nil)
	if err != nil {
		return err
	}
	var names []string
	for _, flag := range flags {
		names = append(names, flag.Name)
	}
	var values map[string]any
	if err := toml.Unmarshal(text, &values); err != nil {
		return syntaxError(err)
	}
	lines := strings.Split(string(text), "\n")
	inOrder := slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(lineOf(a, lines)-lineOf(b, lines), cmp.Compare(a, b)) })
	spellings := map[string]string{}
	for _, key := range inOrder {
		name := flagName(key)
		switch position := slices.Index(names, name); {
		case position < 0:
			err = fmt.Errorf("unknown key %s; the keys are %s", fault.Quote(key), strings.Join(names, ", "))
		case spellings[name] != "":
			err = fmt.Errorf("%s and %s are the same key; keep one", spellings[name], key)
		default:
			spellings[name], err = key, fillFromKey(flags[position], key, values[key])
		}
		if err != nil {
			return textfile.AtLine(lineOf(key, lines), err)
		}
	}
	return nil
}

func flagName(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "-")) }

// lineOf returns the line of a key or table, for an error message. It falls back to line 1 if the
// key is written with escapes.
func lineOf(key string, lines []string) int {
	return 1 + max(0, slices.IndexFunc(lines, func(line string) bool {
		rest, found := strings.CutPrefix(strings.TrimLeft(line, "[\"' \t"), key)
		return found && strings.IndexAny(rest, "]\"'.= \t") == 0
	}))
}

func syntaxError(err error) error {
	explained := fmt.Errorf(`%s; write a key and a value in straight quotes, as in listen = "127.0.0.1:8081", and start a comment with #`,
		strings.TrimPrefix(err.Error(), "toml: "))
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return textfile.AtLine(line, explained)
	}
	return explained
}

func fillFromKey(flag *pflag.Flag, key string, value any) error {
	if items, isList := value.([]any); isList && flag.Value.Type() == flagtype.AddressList {
		var texts []string
		for _, item := range items {
			texts = append(texts, fmt.Sprint(item))
		}
		value = strings.Join(texts, ",")
	}
	switch value.(type) {
	case string, int64, bool:
		if err := fill(flag, fmt.Sprint(value)); err != nil {
			return fmt.Errorf("key %s: %w", key, err)
		}
		return nil
	}
	return fmt.Errorf("key %s: give one string in quotes, a whole number, true or false", key)
}
