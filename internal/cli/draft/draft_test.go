package draft

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func written(t *testing.T, path, content string, replace bool) *File {
	t.Helper()
	f, err := Create(path, replace)
	must(t, err)
	_, err = f.Write([]byte(content))
	must(t, err)
	return f
}

func wantOnly(t *testing.T, path, content string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	found, err := os.ReadFile(path)
	if info, _ := os.Stat(path); err != nil || len(entries) != 1 || string(found) != content || info.Mode() != 0o600 {
		t.Fatalf("the folder has %v, and the file %q, %v", entries, found, err)
	}
}

func TestCommitIsAtomic(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("n", 255))
	first, late := written(t, path, "first", false), written(t, path, "late", false)
	if _, err := os.Stat(path); err == nil {
		t.Fatal("a draft has the final name")
	}
	must(t, first.Commit())
	_, early := Create(path, false)
	if err := late.Commit(); !errors.Is(err, fs.ErrExist) || !errors.Is(early, fs.ErrExist) {
		t.Fatalf("a file that exists gave %v and %v", early, err)
	}
	late.Discard()
	written(t, path, "discarded", true).Discard()
	wantOnly(t, path, "first")

	must(t, os.Chmod(path, 0o644))
	second := written(t, path, "second", true)
	must(t, second.Commit())
	second.Discard()
	wantOnly(t, path, "second")
}

func TestOnlyARegularFileIsReplaced(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(syscall.Mkfifo(dir+"/pipe", 0o600), os.Symlink("elsewhere", dir+"/link")))
	for name, says := range map[string]string{
		"": "is a folder", "/pipe": "not a regular file", "/link": "not a regular file",
		"/missing/file": "missing/file: no such file", "/missing/": "missing/: no such file",
	} {
		if _, err := Create(dir+name, true); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want an error that says %q", name, err, says)
		}
	}
}
