package fsm

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The wording of a refusal belongs in package refusal.
func TestTheStateMachineWordsNoRefusal(t *testing.T) {
	for _, folder := range []string{".", "../timer", "../lite"} {
		err := filepath.WalkDir(folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := os.ReadFile(name)
			for _, banned := range []string{"fault.New(", "`ferry "} {
				if bytes.Contains(source, []byte(banned)) {
					t.Errorf("%s has %q; add a function to internal/refusal instead", name, banned)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
