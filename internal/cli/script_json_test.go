package cli

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// json ASSERTION... checks that stdout is one line of JSON. A path such as
// nodes.0.role names a value in it, and len the length of a list. The assertions:
//
//	PATH=TEXT    it is that string
//	PATH:=JSON   it is that JSON
//	PATH~REGEXP  its JSON, whole, matches; an absent value is "missing"
func jsonCommand(ts *testscript.TestScript, _ bool, assertions []string) {
	ts.Check(checkAssertions(onlyLine(ts), assertions))
}

// jsonl ASSERTION... is json for the list of all of stdout's lines.
func jsonLinesCommand(ts *testscript.TestScript, _ bool, assertions []string) {
	ts.Check(checkAssertions(jsonLines(ts), assertions))
}

// save VAR PATH keeps a value of stdout's JSON.
func saveCommand(ts *testscript.TestScript, _ bool, args []string) {
	value, found := lookUp(onlyLine(ts), args[1])
	if !found {
		ts.Fatalf("there is no %s", args[1])
	}
	ts.Setenv(args[0], fmt.Sprint(value))
}

// await ASSERTION... -- ARGS... runs `ferry ARGS --json` until the assertions hold.
func awaitCommand(ts *testscript.TestScript, _ bool, args []string) {
	split := slices.Index(args, "--")
	eventually(ts, func() error {
		ts.Check(ts.Exec("ferry", append(slices.Clone(args[split+1:]), "--json")...))
		return checkAssertions(onlyLine(ts), args[:split])
	})
}

func jsonLines(ts *testscript.TestScript) []any {
	var values []any
	for line := range strings.Lines(ts.ReadFile("stdout")) {
		var object map[string]any
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		ts.Check(decoder.Decode(&object))
		values = append(values, object)
	}
	return values
}

func onlyLine(ts *testscript.TestScript) any {
	values := jsonLines(ts)
	if len(values) != 1 {
		ts.Fatalf("stdout has %d lines, not one", len(values))
	}
	return values[0]
}

var assertionPattern = regexp.MustCompile(`^([\w.-]+)(=|:=|~)(.*)$`)

func checkAssertions(root any, assertions []string) error {
	for _, assertion := range assertions {
		parts := assertionPattern.FindStringSubmatch(assertion)
		if parts == nil {
			return fmt.Errorf("%q is not an assertion", assertion)
		}
		path, operator, want := parts[1], parts[2], parts[3]
		got := "missing"
		value, found := lookUp(root, path)
		if found {
			encoded, _ := json.Marshal(value)
			got = string(encoded)
		}
		holds := map[string]func() bool{
			"=":  func() bool { return value == want },
			":=": func() bool { return got == want },
			"~":  func() bool { return regexp.MustCompile(`^(?:` + want + `)$`).MatchString(got) },
		}[operator]
		if !holds() {
			return fmt.Errorf("%s is %s, against %s", path, got, assertion)
		}
	}
	return nil
}

func lookUp(value any, path string) (any, bool) {
	for step := range strings.SplitSeq(path, ".") {
		found := false
		switch container := value.(type) {
		case map[string]any:
			value, found = container[step]
		case []any:
			if index, err := strconv.Atoi(step); err == nil && index < len(container) {
				value, found = container[index], true
			} else if step == "len" {
				value, found = len(container), true
			}
		}
		if !found {
			return nil, false
		}
	}
	return value, true
}
