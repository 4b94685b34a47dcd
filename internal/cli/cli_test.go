package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/transport/admin"
)

// failingCluster fakes failures that a script cannot reliably cause on a real cluster.
type failingCluster struct{ apipb.UnimplementedAdminServer }

func (failingCluster) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c"}, nil
}

func (failingCluster) GetSettings(context.Context, *apipb.Empty) (*apipb.Settings, error) {
	return &apipb.Settings{}, nil
}

func (failingCluster) VerifyCluster(context.Context, *apipb.Empty) (*apipb.VerifyResponse, error) {
	return &apipb.VerifyResponse{Replicas: []*apipb.ReplicaHash{
		{Name: "n1", Hash: "aa", Reachable: true}, {Name: "n2", Hash: "bb", Reachable: true},
	}}, nil
}

func (failingCluster) Send(context.Context, *apipb.SendRequest) (*apipb.SendResponse, error) {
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

func runAgainstFailingCluster(t *testing.T, args ...string) (stdout, stderr []byte) {
	t.Helper()
	address, _ := serveFake(t, "127.0.0.1:0", failingCluster{})
	stdout, err := exec.CommandContext(t.Context(), "ferry", append(args, "--server", address)...).Output()
	exit, failed := errors.AsType[*exec.ExitError](err)
	if !failed || exit.ExitCode() != exitFailure {
		t.Fatalf("got %v, want exit status 1", err)
	}
	return stdout, exit.Stderr
}

func TestVerifyFailsWhenReplicasDiffer(t *testing.T) {
	t.Parallel()
	stdout, _ := runAgainstFailingCluster(t, "cluster", "verify", "--json")
	view := struct {
		OK       bool  `json:"ok"`
		Replicas []any `json:"replicas"`
	}{OK: true}
	if json.Unmarshal(stdout, &view) != nil || view.OK || len(view.Replicas) != 2 {
		t.Fatalf("got %s", stdout)
	}
}

func TestSendWithUnknownOutcomePrintsItsID(t *testing.T) {
	t.Parallel()
	_, stderr := runAgainstFailingCluster(t, "send", "orders", "body", "--timeout", "3s")
	if !regexp.MustCompile(`may have been stored.* --id [0-9A-F]{34}\n`).Match(stderr) {
		t.Fatalf("got %s", stderr)
	}
}

// fakeMember is a node of a failingCluster that handles joins.
type fakeMember struct {
	failingCluster
	id   string
	join func(*apipb.Member) error
}

func (m fakeMember) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return &apipb.Identity{ClusterId: "c", Member: &apipb.Member{Id: m.id, Name: "n2"}}, nil
}

func (m fakeMember) JoinCluster(_ context.Context, joiner *apipb.Member) (*apipb.Empty, error) {
	return &apipb.Empty{}, m.join(joiner)
}

// A node that repairs itself during a join closes its port, and returns with a new id and the same
// name.
func TestLongJoinWaitsForRepair(t *testing.T) {
	t.Parallel()
	joiner, stop := serveFake(t, "127.0.0.1:0", fakeMember{id: "old"})
	refused := make(chan struct{})
	leader, _ := serveFake(t, "127.0.0.1:0", fakeMember{join: func(m *apipb.Member) error {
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
	time.Sleep(3 * time.Second) // Outlast the retries of a single call.
	serveFake(t, joiner, fakeMember{id: "new"})
	if err := join.Wait(); err != nil || !strings.Contains(out.String(), "n2 votes") {
		t.Fatalf("got %v: %s", err, &out)
	}
}
