package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// edit replaces text that occurs exactly once in a file. With no old text, it adds
// to the file's end.
type edit struct {
	file, old, new string
}

// patch returns the files that some edits change, by their path under root.
func patch(root string, edits []edit) (map[string]string, error) {
	patched := map[string]string{}
	for _, e := range edits {
		path := filepath.Join(root, e.file)
		source, known := patched[path]
		if !known {
			content, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			source = string(content)
		}
		switch count := strings.Count(source, e.old); {
		case e.old == "":
			patched[path] = source + e.new
		case count == 1:
			patched[path] = strings.Replace(source, e.old, e.new, 1)
		default:
			return nil, fmt.Errorf("%s has %q %d times, not once; bring scripts/jepsen/plant/plants.go up to date", e.file, e.old, count)
		}
	}
	return patched, nil
}

// build makes the test build with some edits, under scratch, and returns its path.
func build(ctx context.Context, root, scratch, name string, edits []edit) (string, error) {
	binary := filepath.Join(scratch, "ferry-"+name)
	return binary, compile(ctx, root, scratch, name, edits, "-ldflags", "-s -w -X main.version=planted-"+name, "-o", binary, "./cmd/node")
}

// compile runs go build on the edited source.
func compile(ctx context.Context, root, scratch, name string, edits []edit, args ...string) error {
	patched, err := patch(root, edits)
	if err != nil {
		return fmt.Errorf("plant %s: %w", name, err)
	}
	stem, replace := filepath.Join(scratch, "ferry-"+name), map[string]string{}
	for path, source := range patched {
		replace[path] = fmt.Sprintf("%s-%d-%s", stem, len(replace), filepath.Base(path))
		if err := os.WriteFile(replace[path], []byte(source), 0o600); err != nil {
			return err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err == nil {
		err = os.WriteFile(stem+".json", overlay, 0o600)
	}
	if err != nil {
		return err
	}
	// The flags are the Makefile's, so the two share the build cache.
	cmd := exec.CommandContext(ctx, "go", append([]string{"build", "-tags", "faults", "-trimpath", "-buildvcs=false", "-overlay", stem + ".json"}, args...)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0", "PWD="+root)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	return nil
}

func moduleRoot(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/ferrymq/ferry").Output()
	if err != nil {
		return "", fmt.Errorf("find Ferry's source: %w; run this inside its checkout", err)
	}
	return strings.TrimSpace(string(output)), nil
}
