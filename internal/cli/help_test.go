package cli

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
)

func everyCommand(visit func(*cobra.Command)) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		visit(cmd)
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	root := newRoot(new(cmdutil.Env))
	root.InitDefaultHelpCmd()
	walk(root)
}

var (
	// invocation is the part of a line of shell that runs ferry.
	invocation = regexp.MustCompile(`(?:^|[ (])ferry ((?:'[^']*'|"[^"]*"|[^'"|<>)#&;])*)`)
	shellWord  = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)
)

// parseOnly parses and validates a command line without running the action, and returns the
// command that it selects.
func parseOnly(line string) (*cobra.Command, error) {
	var args []string
	for _, word := range shellWord.FindAllString(line, -1) {
		if word[0] == '\'' || word[0] == '"' {
			word = word[1 : len(word)-1]
		}
		args = append(args, word)
	}
	root := newRoot(new(cmdutil.Env))
	root.InitDefaultHelpCmd()
	if cmd, _, err := root.Find(args); err == nil && !cmd.HasSubCommands() {
		cmd.RunE = func(*cobra.Command, []string) error { return nil }
	}
	root.SetArgs(args)
	root.SetOut(io.Discard)
	return root.ExecuteC()
}

func TestEveryExampleParses(t *testing.T) {
	for _, bad := range []string{"send", "send t b --delay soon", "topic lisst", "topic list --all", "serve --json", "timer list a b"} {
		if _, err := parseOnly(bad); err == nil {
			t.Errorf("`ferry %s` parsed", bad)
		}
	}
	everyCommand(func(cmd *cobra.Command) {
		shown := cmd.HasSubCommands()
		for line := range strings.Lines(cmd.Example) {
			for _, match := range invocation.FindAllStringSubmatch(line, -1) {
				ran, err := parseOnly(match[1])
				if err != nil {
					t.Errorf("`ferry %s`, in the help of %s: %v", match[1], cmd.CommandPath(), err)
				}
				shown = shown || ran.CommandPath() == cmd.CommandPath()
			}
		}
		if !shown {
			t.Errorf("the help of %s has no example of it", cmd.CommandPath())
		}
	})
}

func TestTheDocsNameEveryCommandAndFlag(t *testing.T) {
	paths, err := filepath.Glob("../../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	// Commands must be in docs/cli.md. Flags may be on any page.
	var commands, pages []byte
	for _, path := range paths {
		page, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if pages = append(pages, page...); filepath.Base(path) == "cli.md" {
			commands = page
		}
	}
	everyCommand(func(cmd *cobra.Command) {
		if !bytes.Contains(commands, []byte(cmd.Name())) {
			t.Errorf("docs/cli.md leaves out %s", cmd.CommandPath())
		}
		for _, flag := range cmdutil.OwnFlags(cmd) {
			if !bytes.Contains(pages, []byte("--"+flag.Name)) {
				t.Errorf("the docs leave out --%s, of %s", flag.Name, cmd.CommandPath())
			}
		}
	})
}
