package filter

import (
	"cmp"
	"slices"
	"strings"
)

// Subject is the message that a filter is asked about. An empty field means none.
type Subject struct {
	ID, Tag, MessageGroup string
	Keys                  []string
	Properties            map[string]string

	// keys is the value of KEYS, for a filter that names it.
	keys *value
}

func keysValue(keys []string) *value {
	sorted := slices.Clone(keys)
	slices.Sort(sorted)
	return &value{known: len(keys) > 0, text: strings.Join(keys, " "), keys: sorted}
}

// value is NULL, which is also UNKNOWN, unless known. Which other field it uses
// is settled when the filter is parsed.
type value struct {
	known  bool
	truth  bool
	text   string
	number number
	// keys is set on KEYS, which equals each of them as well as their text. They are sorted.
	keys []string
}

var null value

type evaluator func(Subject) value

func truthValue(truth bool) value { return value{known: true, truth: truth} }

func numberValue(text string) value {
	n, ok := parseNumber(text)
	return value{known: ok, number: n}
}

func constant(v value) evaluator {
	return func(Subject) value { return v }
}

// property also gives a message's own fields, under RocketMQ's names for them.
func property(name string) evaluator {
	switch name {
	case "TAGS":
		return func(s Subject) value { return field(s.Tag) }
	case "UNIQ_KEY":
		return func(s Subject) value { return field(s.ID) }
	case "KEYS":
		return func(s Subject) value { return *cmp.Or(s.keys, &null) }
	}
	return func(s Subject) value {
		text, found := s.Properties[name]
		if !found && name == "__SHARDINGKEY" {
			return field(s.MessageGroup)
		}
		return value{known: found, text: text}
	}
}

func field(text string) value { return value{known: text != "", text: text} }

func asNumber(text evaluator) evaluator {
	return func(s Subject) value { return numberValue(text(s).text) }
}

func asTruth(text evaluator) evaluator {
	return func(s Subject) value {
		v := text(s)
		// No letter of "true" has a form outside ASCII.
		return value{known: v.known, truth: strings.EqualFold(v.text, "true")}
	}
}

func isNull(operand evaluator) evaluator {
	return func(s Subject) value { return truthValue(!operand(s).known) }
}

func negate(condition evaluator) evaluator {
	return func(s Subject) value {
		v := condition(s)
		return value{known: v.known, truth: v.known && !v.truth}
	}
}

func relate(left, right evaluator, holds func(left, right value) bool) evaluator {
	return func(s Subject) value {
		l, r := left(s), right(s)
		if !l.known || !r.known {
			return value{}
		}
		return truthValue(holds(l, r))
	}
}

func anyOf(conditions ...evaluator) evaluator { return join(conditions, true) }

func allOf(conditions ...evaluator) evaluator { return join(conditions, false) }

// join loops, so that a long chain of conditions takes no stack. One that is
// decisive outweighs any that are UNKNOWN.
func join(conditions []evaluator, decisive bool) evaluator {
	return func(s Subject) value {
		result := truthValue(!decisive)
		for _, condition := range conditions {
			switch v := condition(s); {
			case !v.known:
				result = value{}
			case v.truth == decisive:
				return v
			}
		}
		return result
	}
}

func same(left, right value) bool {
	return left.truth == right.truth && left.number == right.number && left.text == right.text ||
		left.hasKey(right.text) || right.hasKey(left.text)
}

func (v value) hasKey(key string) bool {
	_, found := slices.BinarySearch(v.keys, key)
	return found
}

var orderings = map[string]func(left, right value) bool{
	"<":  func(l, r value) bool { return l.number.compare(r.number) < 0 },
	"<=": func(l, r value) bool { return l.number.compare(r.number) <= 0 },
	">":  func(l, r value) bool { return l.number.compare(r.number) > 0 },
	">=": func(l, r value) bool { return l.number.compare(r.number) >= 0 },
}

var searches = map[string]func(left, right value) bool{
	"CONTAINS":   func(l, r value) bool { return strings.Contains(l.text, r.text) },
	"STARTSWITH": func(l, r value) bool { return strings.HasPrefix(l.text, r.text) },
	"ENDSWITH":   func(l, r value) bool { return strings.HasSuffix(l.text, r.text) },
}
