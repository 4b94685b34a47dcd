package filter

import (
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// SQL is a parsed SQL92 condition on a message's labels and properties. It is safe
// for concurrent use.
//
// Replicas evaluate it, so what a filter means never changes, and depends on
// neither floating point nor Unicode's tables. Keywords are in any case, and
// comments are written -- or /* */.
//
//	or      = and {OR and}
//	and     = not {AND not}
//	not     = NOT not | order {("=" | "<>" | "!=") order | IS [NOT] NULL}
//	order   = operand [test]
//	test    = ("<" | "<=" | ">" | ">=") operand
//	        | [NOT] BETWEEN operand AND operand
//	        | [NOT] IN "(" operand {"," operand} ")"
//	        | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string
//	operand = name | string | number | TRUE | FALSE | NULL | "(" or ")" | ("+" | "-" | NOT) operand
//
// A name is a property, or TAGS, KEYS, UNIQ_KEY or __SHARDINGKEY for the tag, the
// keys, the id or the message group. It is NULL if the message has
// none. It is read as a number when it is ordered or meets one, and is then NULL
// unless it is one. As a condition it is TRUE if it says "true" in any case, and
// else FALSE. Any test of NULL but IS NULL is UNKNOWN, and so is NOT UNKNOWN.
type SQL struct {
	condition evaluator
	// level3 says that a node of feature level 2 would refuse it.
	level3    bool
	namesKeys bool
}

// What a node of feature level 2 parses.
const (
	level2Bytes = 4096
	level2Depth = 32
)

// CheckLevel2 refuses a condition that a node of feature level 2 cannot parse. Empty means none.
func CheckLevel2(expression string) error {
	if expression == "" {
		return nil
	}
	if parsed, err := ParseSQL(expression); err != nil || !parsed.level3 {
		return err
	}
	return fault.New(apipb.Code_ILLEGAL_FILTER,
		"SQL filter %s has over %d bytes or %d levels, or a form that an older node lacks, so it works only once every node is upgraded; see `ferry cluster status`",
		fault.Quote(expression), level2Bytes, level2Depth)
}

// ParseSQL parses a condition such as "region IN ('eu', 'us') AND total > 100".
func ParseSQL(expression string) (*SQL, error) {
	switch {
	case len(expression) > limits.SQLBytes:
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "SQL filter %s has %d bytes, and the limit is %d; shorten it",
			fault.Quote(expression), len(expression), limits.SQLBytes)
	case strings.Trim(expression, sqlSpace) == "":
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "SQL filter %s is blank; write a condition, or TRUE for every message", fault.Quote(expression))
	case !utf8.ValidString(expression):
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "SQL filter %s is not UTF-8; encode it so", fault.Quote(expression))
	}
	p := &parser{source: expression}
	p.advance()
	condition := p.condition(p.or())
	if p.token.kind != endToken {
		p.expected(p.token.at, "AND, OR or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	if p.searches > limits.SQLSearches {
		return nil, fault.New(apipb.Code_ILLEGAL_FILTER, "SQL filter %s has CONTAINS %d times, and the limit is %d; use IN, or fewer",
			fault.Quote(expression), p.searches, limits.SQLSearches)
	}
	return &SQL{condition: condition, level3: p.level3 || len(expression) > level2Bytes, namesKeys: p.namesKeys}, nil
}

// Matches reports whether the condition is TRUE, and not FALSE or UNKNOWN.
func (s *SQL) Matches(subject Subject) bool {
	if s.namesKeys {
		subject.keys = keysValue(subject.Keys)
	}
	result := s.condition(subject)
	return result.known && result.truth
}
