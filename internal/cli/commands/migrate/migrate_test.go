package migrate

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/importer/sourcetest"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

type outcome struct {
	out, notes string
	err        error
	usage      bool
}

func ferryImport(ctx context.Context, args ...string) outcome {
	var out, notes strings.Builder
	env := &cmdutil.Env{Out: output.New(&out), Notes: output.New(&notes)}
	cmd := Command(env)
	env.AddGlobalFlags(cmd.PersistentFlags())
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(append([]string{"rocketmq"}, args...))
	err := cmd.ExecuteContext(ctx)
	_ = env.Out.Flush() // A Builder cannot fail.
	return outcome{out.String(), notes.String(), err, err != nil && env.IsUsageError(err)}
}

// want takes the whole output, and a part of the error or "" for none.
func (o outcome) want(t *testing.T, out, failure string) {
	t.Helper()
	if o.out != out || (o.err == nil) != (failure == "") || !strings.Contains(fmt.Sprint(o.err), failure) || o.usage {
		t.Fatalf("got error %v, and\n%s\nwant error %q, and\n%s", o.err, o.out, failure, out)
	}
}

func startSource(t *testing.T, options sourcetest.Options) (*sourcetest.Cluster, *sourcetest.Broker) {
	source := sourcetest.Start(t, options)
	broker := source.AddBroker("broker-a")
	broker.CreateTopic("orders", sourcetest.Topic{Queues: 1})
	broker.CreateGroup("billing", "")
	broker.Send(remoting.Message{Topic: "orders", Body: []byte("a")})
	broker.Send(remoting.Message{Topic: "orders", Body: []byte("b")})
	broker.Commit("billing", "orders", 0, 1)
	return source, broker
}

func TestReports(t *testing.T) {
	t.Parallel()
	source, broker := startSource(t, sourcetest.Options{})
	broker.Send(remoting.Message{Topic: "orders", Body: []byte("timer"), Properties: remoting.NewProperties("DELAY", "9")})
	server := nodetest.Start(t, 1).Nodes[0].Address
	run := func(args ...string) outcome {
		return ferryImport(t.Context(), append(args, "--server", server, "--namesrv", source.Address)...)
	}
	run("--dry-run").want(t, `would create 1 topic and 1 group, and copy up to 1 message, 1 timer, 0 retries and 0 dead letters
TOPIC   GROUP    KIND      ROCKETMQ
orders  billing  messages  1
`, "")
	run().want(t, `created 1 topic and 1 group, and copied 1 message, 1 timer, 0 retries and 0 dead letters
TOPIC   GROUP    KIND      ROCKETMQ  FERRY  MISSING
orders  billing  messages  1         1      0
orders  -        timers    1         1      0
the counts agree, and nothing is left behind
`, "")

	broker.Send(remoting.Message{Topic: "orders", Body: []byte("x"), Properties: remoting.NewProperties("__LITE_TOPIC", "chat")})
	run("--json").want(t, `{"dry_run":false,"complete":false,"topics_created":[],"groups_created":[],`+
		`"copied":{"messages":0,"timers":0,"retries":0,"dead_letters":0},"counts":[`+
		`{"topic":"orders","group":"billing","kind":"messages","source":2,"ferry":1},{"topic":"orders","group":"","kind":"timers","source":1,"ferry":1}],`+
		`"left_behind":[{"topic":"orders","message_id":"x","count":1,"reason":"it is in a lite topic, whose offsets are not imported"}]}`+"\n", "left something behind")
	if repeat := run(); !strings.Contains(fmt.Sprint(repeat.err), "the counts differ") {
		t.Fatalf("a repeat got %+v", repeat)
	}
	broker.Commit("billing", "orders", 0, 3)
	if repeat := run(); repeat.err != nil {
		t.Fatalf("once the source's consumers have had the message, a repeat got %+v", repeat)
	}
}

func TestFollowOutlastsAnOutageAndCopiesTheRestAtTheSignal(t *testing.T) {
	t.Parallel()
	source, broker := startSource(t, sourcetest.Options{})
	node := nodetest.Start(t, 1).Nodes[0]
	ctx, signal := context.WithCancel(t.Context())
	defer signal()
	// Each pass starts with this request, and sends it four times to a broker that hangs up.
	var asked atomic.Int32
	source.Before(func(request *remoting.Frame) (hangUp bool) {
		if request.Code != remoting.GetAllOffsets {
			return false
		}
		switch count := asked.Add(1); {
		case count == 6:
			signal()
		case count == 7:
			broker.Send(remoting.Message{Topic: "orders", Body: []byte("last")})
			broker.Commit("billing", "orders", 0, 2)
		case count > 1 && count < 6:
			return true
		}
		return false
	})
	got := ferryImport(ctx, "--follow", "--server", node.Address, "--namesrv", source.Address)
	got.want(t, `created 1 topic and 1 group, and copied 2 messages, 0 timers, 0 retries and 0 dead letters
TOPIC   GROUP    KIND      ROCKETMQ  FERRY  MISSING
orders  billing  messages  1         1      0
the counts agree, and nothing is left behind
`, "")
	if !strings.Contains(got.notes, "Caught up, with 1 message") || !strings.Contains(got.notes, "Behind, and trying again") {
		t.Errorf("the notes are:\n%s", got.notes)
	}
	if backlog := node.Group("billing").Backlog; backlog != 1 {
		t.Errorf("the backlog is %d", backlog)
	}
}

func TestBothSidesSecured(t *testing.T) {
	t.Parallel()
	files := nodetest.NewCerts(t)
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		t.Fatal(err)
	}
	source, _ := startSource(t, sourcetest.Options{
		Credentials: remoting.Credentials{AccessKey: "rocket", Secret: "12345678"},
		TLS:         &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAnyClientCert},
	})
	cluster := nodetest.StartSecured(t, 1)
	saved := func(secret string) string {
		path := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(path, []byte(secret+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	secrets := map[string]string{
		"mover": saved(cluster.AddUser("mover", &apipb.Grant{Right: apipb.Right_RIGHT_ADMIN, Topics: "*", Groups: "*"})),
		"team":  saved(cluster.AddUser("team", &apipb.Grant{Right: apipb.Right_RIGHT_ADMIN, Topics: "orders", Groups: "billing"})),
	}
	run := func(user, secret string, more ...string) outcome {
		return ferryImport(t.Context(), append(more, "--server", cluster.Nodes[0].Address, "--ca", cluster.Certs.CA, "--access-key", user, "--secret-file", secrets[user],
			"--namesrv", source.Address, "--source-access-key", "rocket", "--source-secret-file", saved(secret))...)
	}
	shown := func(more ...string) []string {
		return append(more, "--source-tls-cert", files.Cert, "--source-tls-key", files.Key)
	}
	run("mover", "12345678").want(t, "", "give --source-tls")
	run("mover", "12345678", shown("--source-ca", cluster.Certs.CA)...).want(t, "", "--source-tls-skip-verify")
	run("mover", "wrong", shown("--source-tls-skip-verify")...).want(t, "", "secret of a RocketMQ administrator")
	if got := run("team", "12345678", shown("--source-ca", files.CA)...); !strings.Contains(fmt.Sprint(got.err), "admin") {
		t.Fatalf("an administrator of one topic got %+v", got)
	}
	if got := run("mover", "12345678", shown("--source-ca", files.CA)...); got.err != nil || !strings.Contains(got.out, "copied 1 message") {
		t.Fatalf("got %+v", got)
	}
}

func TestUsage(t *testing.T) {
	t.Setenv(secretVariable, "")
	source, _ := startSource(t, sourcetest.Options{})
	for args, want := range map[string]string{
		"":                                       "give --namesrv",
		"--follow --dry-run":                     "not both",
		"--topic %DLQ%billing":                   "comes with its group",
		"--topic a/b":                            "holds '/'",
		"--source-name a/b":                      "--source-name is",
		"--source-access-key k":                  secretVariable,
		"--source-secret-file f":                 "needs --source-access-key",
		"--source-tls-cert f":                    "together",
		"--source-ca f --source-tls-skip-verify": "not both",
	} {
		if args != "" {
			args += " --namesrv " + source.Address
		}
		// Nothing is dialled, so the source's address will do for Ferry's.
		if got := ferryImport(t.Context(), strings.Fields(args+" --server "+source.Address)...); !got.usage || !strings.Contains(got.err.Error(), want) {
			t.Errorf("%s: got %+v, want a usage error with %q", args, got, want)
		}
	}
}
