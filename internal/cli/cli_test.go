package cli

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/admin"
)

// This is tested here because a script would have to open the port.
func TestOnlyInsecureAllowsExposure(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.1:1": true, "127.1.2.3:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
	} {
		options := nodeOptions{listen: address}
		if err := options.checkExposure(t.Context(), ""); (err == nil) != loopback {
			t.Errorf("%s gave %v", address, err)
		}
		options.insecure = true
		if err := options.checkExposure(t.Context(), address); err != nil {
			t.Errorf("%s with --insecure gave %v", address, err)
		}
	}
}

func TestCompressedBodiesAreShownPlain(t *testing.T) {
	view := func(writer func(io.Writer) io.WriteCloser, plain string) messageView {
		var body bytes.Buffer
		compressor := writer(&body)
		_, _ = io.WriteString(compressor, plain)
		_ = compressor.Close()
		return viewMessage(&apipb.Delivery{Message: &apipb.Message{Body: body.Bytes(), Gzip: true}})
	}
	asGzip := func(w io.Writer) io.WriteCloser {
		fast, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		return fast
	}
	asZlib := func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }
	for _, got := range []messageView{view(asGzip, "hello"), view(asZlib, "hello")} {
		if got.Body == nil || *got.Body != "hello" || got.Compressed {
			t.Errorf("got %+v", got)
		}
	}
	if got := view(asGzip, strings.Repeat("x", largestInflated+1)); !got.Compressed || got.BodyBase64 == "" {
		t.Error("a body over the limit was inflated")
	}
}

// tally counts what is written to it.
type tally struct{ bytes int }

func (t *tally) Write(data []byte) (int, error) {
	t.bytes += len(data)
	return len(data), nil
}

func TestLargeRowsAreNotAllHeldAtOnce(t *testing.T) {
	const rows, bodyBytes = 6, 3 << 20
	for _, asJSON := range []bool{false, true} {
		var written tally
		a, made := &app{out: output.New(&written), json: asJSON}, 0
		err := a.printRows(a.out.Table(), rowsOf(make([]int, rows), func(int) deadLetterView {
			if made++; made*bodyBytes-written.bytes > 4*bodyBytes {
				t.Errorf("row %d was made with only %d bytes written", made, written.bytes)
			}
			return deadLetterView{messageView: messageView{Body: new(strings.Repeat("x", bodyBytes))}}
		}))
		if err != nil || written.bytes < rows*bodyBytes {
			t.Errorf("wrote %d bytes, and gave %v", written.bytes, err)
		}
	}
}

// troubled is a cluster in states that a script cannot bring about at will.
type troubled struct{ apipb.UnimplementedAdminServer }

func (troubled) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c"}, nil
}

func (troubled) GetSettings(context.Context, *apipb.Empty) (*apipb.Settings, error) {
	return &apipb.Settings{}, nil
}

func (troubled) VerifyCluster(context.Context, *apipb.Empty) (*apipb.VerifyResponse, error) {
	return &apipb.VerifyResponse{Replicas: []*apipb.ReplicaHash{
		{Name: "n1", Hash: "aa", Reachable: true}, {Name: "n2", Hash: "bb", Reachable: true},
	}}, nil
}

func (troubled) Send(context.Context, *apipb.SendRequest) (*apipb.SendResponse, error) {
	return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "the leader stepped down")
}

func serveFake(t *testing.T, listen string, fake apipb.AdminServer) (address string, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	admin.Register(server, admin.Config{Backend: fake})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), server.Stop
}

func runAgainstTroubled(t *testing.T, args ...string) (stdout, stderr []byte) {
	t.Helper()
	address, _ := serveFake(t, "127.0.0.1:0", troubled{})
	stdout, err := exec.CommandContext(t.Context(), "ferry", append(args, "--server", address)...).Output()
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed || exit.ExitCode() != exitFailure {
		t.Fatalf("got %v, want exit status 1", err)
	}
	return stdout, exit.Stderr
}

func TestVerifyFailsWhenReplicasDiffer(t *testing.T) {
	t.Parallel()
	stdout, _ := runAgainstTroubled(t, "cluster", "verify", "--json")
	view := verifyView{OK: true}
	if json.Unmarshal(stdout, &view) != nil || view.OK || len(view.Replicas) != 2 {
		t.Fatalf("got %s", stdout)
	}
}

func TestASendInDoubtGivesItsID(t *testing.T) {
	t.Parallel()
	_, stderr := runAgainstTroubled(t, "send", "orders", "body", "--timeout", "3s")
	if !regexp.MustCompile(`may have been stored.* --id [0-9A-F]{34}\n`).Match(stderr) {
		t.Fatalf("got %s", stderr)
	}
}

// member is a node of the troubled cluster, and takes a join for any other.
type member struct {
	troubled
	id   string
	join func(*apipb.Member) error
}

func (m member) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c", Member: &apipb.Member{Id: m.id, Name: "n2"}}, nil
}

func (m member) JoinCluster(_ context.Context, joiner *apipb.Member) (*apipb.Empty, error) {
	return &apipb.Empty{}, m.join(joiner)
}

// The node closes its port, and has its successor given its name, during the join.
func TestAJoinWaitsOutARepair(t *testing.T) {
	t.Parallel()
	joiner, stop := serveFake(t, "127.0.0.1:0", member{id: "old"})
	refused := make(chan struct{})
	leader, _ := serveFake(t, "127.0.0.1:0", member{join: func(m *apipb.Member) error {
		if m.Id != "old" {
			return nil
		}
		stop()
		close(refused)
		return fault.New(apipb.Code_ALREADY_EXISTS, "another node is already named n2")
	}})
	var out bytes.Buffer
	join := exec.CommandContext(t.Context(), "ferry", "cluster", "join", joiner, "--server", leader, "--wait", "1m")
	join.Stdout, join.Stderr = &out, &out
	if err := join.Start(); err != nil {
		t.Fatal(err)
	}
	<-refused
	time.Sleep(3 * time.Second) // Longer than one call goes on trying.
	serveFake(t, joiner, member{id: "new"})
	if err := join.Wait(); err != nil || !strings.Contains(out.String(), "n2 votes") {
		t.Fatalf("got %v: %s", err, &out)
	}
}
