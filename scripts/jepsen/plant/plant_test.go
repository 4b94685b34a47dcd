package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryPlantStillBuilds(t *testing.T) {
	root, err := moduleRoot(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range plants {
		// Only what is edited: a whole binary for each would take minutes.
		var packages []string
		for _, edit := range p.edits {
			packages = append(packages, "./"+filepath.Dir(edit.file))
		}
		if err := compile(t.Context(), root, t.TempDir(), p.name, p.edits, packages...); err != nil || len(p.edits) == 0 || len(p.expect) == 0 {
			t.Errorf("%s has %d edits and expects %v: %v", p.name, len(p.edits), p.expect, err)
		}
	}
}

func TestAnEditMustMatchExactlyOnce(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, "f")
	if err := os.WriteFile(path, []byte("a b b"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, old := range []string{"b", "c"} {
		if _, err := patch(root, []edit{{"f", old, "x"}}); err == nil {
			t.Errorf("%q was replaced", old)
		}
	}
	if patched, err := patch(root, []edit{{"f", "a", "x"}, {"f", "", " y"}}); err != nil || patched[path] != "x b b y" {
		t.Errorf("got %v, %v", patched, err)
	}
}

func TestOnlyAnExpectedCheckInAFailedRunCounts(t *testing.T) {
	for _, c := range []struct {
		control bool
		exit    int
		// anomalies is that part of the verdict. Empty writes none.
		anomalies string
		want      string
		code      int
	}{
		{false, 1, `[{"check": "crash"}, {"check": "lost"}]`, "caught", 0},
		{false, 1, `[{"check": "crash"}]`, "WRONG CHECK", 1},
		{false, 0, `[]`, "MISSED", 1},
		{false, 0, `[{"check": "lost"}]`, "COULD NOT RUN", 2},
		{false, 2, `[{"check": "lost"}]`, "COULD NOT RUN", 2},
		{false, 1, ``, "COULD NOT RUN", 2},
		{true, 0, `[]`, "control clean", 0},
		{true, 1, `[{"check": "lost"}]`, "CONTROL FAILED", 1},
	} {
		dir := t.TempDir()
		script, text := filepath.Join(dir, "run.sh"), fmt.Sprintf("exit %d", c.exit)
		if c.anomalies != "" {
			text = fmt.Sprintf(`out=${!#}; mkdir "$out"; echo '{"anomalies": %s}' >"$out/verdict.json"; %s`, c.anomalies, text)
		}
		if err := os.WriteFile(script, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		tried := newTrial(plant{name: "bug", expect: []string{"lost"}}, "ferry", 1, c.control, dir)
		tried.run(t.Context(), script)
		var table strings.Builder
		if code, err := conclude(&table, []*trial{tried}); err != nil || code != c.code || !strings.Contains(table.String(), c.want) {
			t.Errorf("%+v: exit %d, %v:\n%s", c, code, err, &table)
		}
		if tried.run(t.Context(), script); c.anomalies != "" && tried.err == nil {
			t.Errorf("%+v: a second run was judged in the first one's folder", c)
		}
	}
}
