package filter

import (
	"math/big"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var order = map[string]string{
	"n": "10", "ten": "1e1", "price": "-2.50", "id": "9007199254740993", "region": "eu-west", "name": "O'Neil", "empty": "",
	"vip": "True", "a.b_$1": "x", "padded": " 1", "nan": "NaN", "city": "北京", "TAGS": "not the tag",
}

// verdicts are for a message with the tag "paid" and the properties of order.
// Replicas must agree on them, so none may ever change.
var verdicts = map[string][]string{
	"TRUE": {
		"TRUE", "n = 10", "n = 10.0", "n = 10L", "n = 010", "10 = n", "n = '10'", "ten = 10", "n <> ten", "n >= ten", "n != 9", "n > 9", "n <= +10",
		"n < 1.1E+1", "n>.5", "n = 100e-1", "n = 10.", "price = -2.5", "price < - 2", "price > -10", "0 = -0.0", "n < 1e999999999",
		"id > 9007199254740992", "id < 9007199254740993.000000000000000001",
		"n BETWEEN 10 AND 10", "n between price and id and vip", "n NOT BETWEEN 1 AND 9", "n NOT BETWEEN 11 AND none",
		"region IN ('us', 'eu-west')", "n IN (1, 10)", "region NOT IN ('eu')", "region IN (1, 'eu-west')",
		"none IS NULL", "empty IS NOT NULL", "empty = ''", "NULL IS NULL", "(none = 1) IS NULL", "Region is null", "tags IS NULL",
		"region CONTAINS '-'", "region STARTSWITH 'eu'", "region endswith 'west'", "region NOT CONTAINS 'EU'", "empty CONTAINS ''",
		"name = 'O''Neil'", "name CONTAINS ''''", "city = '北京'", "a.b_$1 = 'x'", "TAGS = 'paid'",
		"vip", "vip = TRUE", "region = FALSE", "(n > 1) = vip", "(n) = (10)",
		"none = 1 OR n = 10", "TRUE OR TRUE AND FALSE", "NOT n = 9", "NOT TRUE OR TRUE", "NOT NOT TRUE",
		"+n = 10", "price = -(2.5)", "n = - -10", "n > 1 = vip", "vip = n > 1", "n = 9 = FALSE", "none = 1 IS NULL", "vip = NOT FALSE", "1 = '1.0'",
		"n /* ' */ = -- 9\n\t10 -- end", "'--' <> '/*'",
	},
	"FALSE": {
		"false", "n = 9", "n <> 10", "n < 10", "n > 10", "n >= 11", "n <= 9", "n = '10.0'", "id = 9007199254740992", "price = 2.5",
		"n BETWEEN 11 AND 12", "n BETWEEN 1 AND 9", "n NOT BETWEEN 1 AND 10", "region IN ('eu')", "region = 'EU-WEST'", "n IS NULL",
		"none IS NOT NULL", "region STARTSWITH 'west'", "region ENDSWITH 'eu'", "region NOT STARTSWITH 'eu'", "region", "vip = FALSE",
		"none = 1 AND n = 9", "(TRUE OR TRUE) AND FALSE", "NOT FALSE AND FALSE",
	},
	"UNKNOWN": {
		"NULL", "none", "none = 1", "none <> 'a'", "n = none", "none = none", "none = FALSE", "none < 1", "none BETWEEN 1 AND 2", "n BETWEEN 1 AND none",
		"none IN ('a')", "none NOT IN ('a')", "none CONTAINS ''", "none NOT ENDSWITH 'a'", "region IN (1, 'us')",
		"region = 1", "region <> 1", "region > n", "empty = 0", "padded = 1", "nan > 0",
		"none = 1 AND TRUE", "FALSE OR none = 1", "NOT none = 1",
	},
}

// refusals maps a filter to part of what its error must say.
var refusals = map[string]string{
	"":                   "is blank",
	" \t\n":              "is blank",
	"a = '\xff'":         "not UTF-8",
	"*":                  "at byte 1, expected a property",
	"-- nothing":         "found the end",
	"a =":                "at byte 4, expected a property",
	"a == 1":             `found "= 1"`,
	`a = "b"`:            "single quotes",
	"a = 1 b = 2":        "at byte 7, expected AND, OR or the end",
	"a = 1 && b = 2":     "at byte 7",
	"a < b < c":          "at byte 7",
	"a LIKE 'b%'":        "at byte 3",
	"a = 1 AND":          "found the end",
	"(a = 1":             "expected )",
	"a = 1)":             "at byte 6",
	"a = 'b''":           "at byte 5, expected a string that ends",
	"a /*/":              "ends with */",
	"a = 0x1F":           "expected a number such as",
	"a = 1e":             "expected a number such as",
	"a = 1.5L":           "expected a number such as",
	"a = 1e1000000000":   "9 digits of exponent",
	"a. = 1":             "end with a dot",
	"城 = 'x'":            "at byte 1",
	"-a = 1":             "a number after -",
	"a = NULL":           "IS NULL",
	"NULL <> a":          "IS NULL",
	"a IS 1":             "expected NULL",
	"a > 'b'":            "at byte 5, expected a number",
	"1 = 'b'":            "expected a number",
	"7":                  "expected a condition",
	"a AND 'b'":          "expected a condition",
	"a NOT = 1":          "expected BETWEEN, IN",
	"a BETWEEN 1 OR 2":   "expected AND",
	"a BETWEEN 2 AND 1":  "upper bound",
	"a IN ()":            "at byte 7",
	"a IN 'b'":           "expected (",
	"a IN ('b' 'c')":     "expected )",
	"(a = 1) IN (b, c)":  "a property before IN",
	"a CONTAINS b":       "expected a string",
	"1 STARTSWITH '1'":   "expected a string",
	"in = 1":             "at byte 1",
	"a BETWEEN (1 AND 2": "expected a condition",
}

// verdict tells FALSE from UNKNOWN by negating the condition.
func verdict(t *testing.T, expression, tag string, properties map[string]string) string {
	t.Helper()
	plain, err := ParseSQL(expression)
	if err != nil {
		t.Fatal(err)
	}
	negated, err := ParseSQL("NOT (" + expression + "\n)")
	if err != nil {
		t.Fatal(err)
	}
	switch yes, no := plain.Matches(Subject{Tag: tag, Properties: properties}), negated.Matches(Subject{Tag: tag, Properties: properties}); {
	case yes && no:
		t.Fatalf("%q and its negation both match", expression)
	case yes:
		return "TRUE"
	case no:
		return "FALSE"
	}
	return "UNKNOWN"
}

func TestSQLVerdicts(t *testing.T) {
	for want, expressions := range verdicts {
		for _, expression := range expressions {
			if got := verdict(t, expression, "paid", order); got != want {
				t.Errorf("%q is %s, want %s", expression, got, want)
			}
		}
	}
	if got := verdict(t, "TAGS IS NULL", "", order); got != "TRUE" {
		t.Errorf("with no tag, TAGS IS NULL is %s", got)
	}
}

func TestSQLRefusals(t *testing.T) {
	for expression, want := range refusals {
		if _, err := ParseSQL(expression); fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want a refusal with %q", expression, err, want)
		}
	}
}

func TestSQLLimits(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		build func(int) string
	}{
		"bytes":       {limits.SQLBytes, func(n int) string { return (strings.Repeat("(n=1)OR ", 500) + "vip" + strings.Repeat(" ", n))[:n] }},
		"parentheses": {limits.SQLDepth, func(n int) string { return strings.Repeat("(", n) + "vip" + strings.Repeat(")", n) }},
		"NOT":         {limits.SQLDepth, func(n int) string { return strings.Repeat("NOT ", n) + "vip" }},
		"IN":          {limits.SQLDepth, func(n int) string { return strings.Repeat("vip IN ((", n) + "TRUE" + strings.Repeat("))", n) }},
		"CONTAINS":    {limits.SQLSearches, func(n int) string { return strings.Repeat("n CONTAINS 'x' OR ", n) + "vip" }},
		"number":      {numberBytes, func(n int) string { return "n > -" + strings.Repeat("9", n) }},
	} {
		if filter, err := ParseSQL(c.build(c.limit)); err != nil || !filter.Matches(Subject{Properties: order}) {
			t.Errorf("%s: no match at the limit: %v", name, err)
		}
		if _, err := ParseSQL(c.build(c.limit + 1)); fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER {
			t.Errorf("%s: past the limit, got %v", name, err)
		}
	}
}

// Replicas evaluate a filter while they apply, so its work must not be its length times the keys.
func TestTheKeysAreGoneThroughOnceForAFilter(t *testing.T) {
	subject := Subject{Keys: []string{"b", "z", "a"}}
	filter, err := ParseSQL("KEYS IN (" + strings.Repeat("'-', ", 1000) + "'z')")
	if err != nil || !filter.Matches(subject) || subject.Keys[0] != "b" {
		t.Fatalf("no match in %v: %v", subject.Keys, err)
	}
	if allocations := testing.AllocsPerRun(10, func() { filter.Matches(subject) }); allocations > 5 {
		t.Errorf("one match allocates %v times", allocations)
	}
}

func FuzzParseSQL(f *testing.F) {
	for _, expressions := range verdicts {
		for _, expression := range expressions {
			f.Add(expression, "10")
		}
	}
	for expression := range refusals {
		f.Add(expression, "")
	}
	f.Fuzz(func(t *testing.T, expression, text string) {
		filter, err := ParseSQL(expression)
		if err != nil {
			if fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER {
				t.Fatalf("%q gave %v", expression, err)
			}
			return
		}
		properties := map[string]string{"a": text, "n": text, "region": "eu"}
		matches := filter.Matches(Subject{Tag: text, Properties: properties})
		// Leave room for what verdict wraps it in.
		if len(expression) < limits.SQLBytes-20 && strings.Count(expression, "(")+strings.Count(strings.ToUpper(expression), "NOT") < limits.SQLDepth-2 {
			if got := verdict(t, expression+"\nOR FALSE", text, properties); matches != (got == "TRUE") {
				t.Fatalf("%q matches: %v, yet with OR FALSE it is %s", expression, matches, got)
			}
		}
	})
}

func FuzzNumbersCompareAsRationals(f *testing.F) {
	seeds := []string{"0", "-0", "00.10", ".1", "1e-1", "-1", "-1.5", "+15E-1", "10", "9.99", "100", "18446744073709551617", "1e", "--1"}
	for _, a := range seeds {
		for _, b := range seeds {
			f.Add(a, b)
		}
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		var numbers [2]number
		var exact [2]big.Rat
		for i, text := range []string{a, b} {
			var ok bool
			if numbers[i], ok = parseNumber(text); !ok || max(numbers[i].exponent, -numbers[i].exponent) > 1000 {
				return
			}
			if _, ok := exact[i].SetString(text); !ok {
				t.Fatalf("%q was read as a number", text)
			}
		}
		if got, want := numbers[0].compare(numbers[1]), exact[0].Cmp(&exact[1]); got != want || (numbers[0] == numbers[1]) != (want == 0) {
			t.Fatalf("%q against %q gave %d from %v, want %d", a, b, got, numbers, want)
		}
	})
}

func TestWhatFeatureLevel2CannotParseIsKnown(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("(", depth) + "a" + strings.Repeat(")", depth) }
	long := func(bytes int) string { return strings.Repeat("a", bytes) }
	for _, older := range []string{"", long(level2Bytes), nested(level2Depth), "a = -1 AND b > + 2", "NOT NOT a = 1", "(a > 1) = (b IS NULL)", "a NOT IN (1, 'x')"} {
		if err := CheckLevel2(older); err != nil {
			t.Errorf("%.40q: %v", older, err)
		}
	}
	for _, newer := range []string{
		long(level2Bytes + 1), nested(level2Depth + 1), "+a = 1", "a = -(1)", "a > 1 = b", "b = a > 1", "a = 1 = b", "a IS NULL IS NULL", "a = NOT b", "1 = '1'", "'1' IN (1)",
	} {
		if err := CheckLevel2(newer); fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER {
			t.Errorf("%.40q: got %v, want a refusal", newer, err)
		}
	}
}
