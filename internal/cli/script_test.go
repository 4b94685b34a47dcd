package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"ferry": func() { os.Exit(Main("1.2.3-test")) }})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

// TestLongScripts runs the scripts that take more than a few seconds under the race detector.
func TestLongScripts(t *testing.T) { runScripts(t, "testdata/long") }

// runScripts runs a folder's .txtar files, in which every node and every command is a real
// process. The commands that it adds to testscript's are documented on their functions.
func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir:                 dir,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// A script that forgets an address must not reach a default port.
			unused, err := freeAddress()
			env.Setenv("FERRY_SERVER", unused)
			for _, name := range []string{"FERRY_LISTEN", "FERRY_PEER_LISTEN", "FERRY_HTTP_LISTEN"} {
				env.Setenv(name, "127.0.0.1:0")
			}
			// The race detector would otherwise add a second to each exit.
			env.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
			env.Values[daemonsKey{}] = map[string]*daemon{}
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"address": addressCommand, "node": nodeCommand, "start": startCommand, "signal": signalCommand,
			"json": jsonCommand, "jsonl": jsonLinesCommand, "save": saveCommand, "await": awaitCommand,
			"exits": exitsCommand, "get": getCommand, "repeat": repeatCommand, "replace": replaceCommand,
			"certificate": certificateCommand, "handshake": handshakeCommand, "classic": classicCommand, "apisend": apiSendCommand, "lingers": lingersCommand,
		},
	})
}

// waitTimeout bounds every wait. It is far above what any should take.
const waitTimeout = 60 * time.Second

func eventually(ts *testscript.TestScript, check func() error) {
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting: %v", err)
		}
	}
}

// exits CODE PATTERN ARGS... runs ferry, which must exit so, with stderr that matches.
func exitsCommand(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec("ferry", args[2:]...)
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
	if stderr := ts.ReadFile("stderr"); !strings.HasPrefix(stderr, "ferry: ") && !strings.Contains(stderr, "\nferry: ") ||
		!regexp.MustCompile(args[1]).MatchString(stderr) {
		ts.Fatalf("stderr is not an error that matches %s", args[1])
	}
}

// get STATUS URL waits for that status, and makes the body stdout.
func getCommand(ts *testscript.TestScript, _ bool, args []string) {
	web := http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	eventually(ts, func() error {
		response, err := web.Get(args[1])
		ts.Check(err)
		defer func() { _ = response.Body.Close() }()
		if strconv.Itoa(response.StatusCode) != args[0] {
			return errors.New(response.Status)
		}
		_, err = io.Copy(ts.Stdout(), response.Body)
		return err
	})
}

// repeat FILE COUNT LINE appends lines, in which # is the line's number from 0
// and @ is 1 KiB of padding.
func repeatCommand(ts *testscript.TestScript, _ bool, args []string) {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	var text strings.Builder
	for i := range count {
		fmt.Fprintln(&text, strings.NewReplacer("#", strconv.Itoa(i), "@", strings.Repeat("x", 1024)).Replace(args[2]))
	}
	file, err := os.OpenFile(ts.MkAbs(args[0]), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	ts.Check(err)
	_, err = file.WriteString(text.String())
	ts.Check(errors.Join(err, file.Close()))
}

// replace FILE OLD NEW edits a file. ${NAME} in it is replaced by `replace FILE`.
func replaceCommand(ts *testscript.TestScript, _ bool, args []string) {
	before := ts.ReadFile(args[0])
	after := os.Expand(before, ts.Getenv)
	if len(args) > 1 {
		after = strings.Replace(before, args[1], args[2], 1)
	}
	if after == before {
		ts.Fatalf("nothing to replace in %s", args[0])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(after), 0o600))
}

// apisend TOPIC ID sends a message through the admin API, without the checks of `ferry send`.
func apiSendCommand(ts *testscript.TestScript, _ bool, args []string) {
	cluster, err := adminclient.New(adminclient.Config{Servers: []string{ts.Getenv("FERRY_SERVER")}, Timeout: waitTimeout})
	ts.Check(err)
	defer cluster.Close()
	_, err = cluster.Send(context.Background(), &apipb.SendRequest{Topic: args[0], Messages: []*apipb.Message{{Id: args[1], Body: []byte("body")}}})
	ts.Check(err)
}
