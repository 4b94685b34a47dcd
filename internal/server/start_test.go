package server_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

func loopbackConfig(t *testing.T) server.Config {
	return server.Config{
		Dir: filepath.Join(t.TempDir(), "data"), Name: "alone", Listen: "127.0.0.1:0", PeerListen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0",
		Fatal: func(err error) { t.Errorf("the node failed: %v", err) },
	}
}

func start(t *testing.T, config server.Config) *server.Node {
	t.Helper()
	n, err := server.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Errorf("close: %v", err)
		}
	})
	return n
}

func TestAFailedStartHoldsNoPortOrLock(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.Send("t", nodetest.Messages("m", 1)...)
	valid := loopbackConfig(t)
	valid.Dir, valid.Name = n.Dir, n.Name
	valid.Listen, valid.PeerListen, valid.HTTPListen = n.Address, n.Running.PeerAddress(), n.HTTPAddress
	n.Stop()

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	locked := loopbackConfig(t)
	start(t, locked)

	for _, test := range []struct {
		spoil func(*server.Config)
		want  string
	}{
		{func(c *server.Config) { c.Listen = "" }, "--listen"},
		{func(c *server.Config) { c.PeerListen = taken.Addr().String() }, "--peer-listen"},
		{func(c *server.Config) { c.HTTPListen = taken.Addr().String() }, "--http-listen"},
		{func(c *server.Config) { c.Advertise = "0.0.0.0:8081" }, "--advertise"},
		{func(c *server.Config) {
			c.TLSCert, c.TLSKey = filepath.Join(c.Dir, "no.pem"), filepath.Join(c.Dir, "no.key")
		}, "no.pem"},
		{func(c *server.Config) { c.Dir, c.Name = locked.Dir, locked.Name }, locked.Dir},
		{func(c *server.Config) { c.Tuning.CheckpointBytes = -1 }, "checkpoint bytes"},
	} {
		config := valid
		test.spoil(&config)
		expectRefusal(t, config, test.want)
	}

	// This one fails last of all, with Raft's files open.
	segments, _ := filepath.Glob(filepath.Join(n.Dir, "*", "*", "commitlog", "*.seg"))
	if len(segments) != 1 {
		t.Fatalf("the segments are %v", segments)
	}
	aside := filepath.Join(t.TempDir(), "segment")
	if err := os.Rename(segments[0], aside); err != nil {
		t.Fatal(err)
	}
	expectRefusal(t, valid, filepath.Base(segments[0]))
	if err := os.Rename(aside, segments[0]); err != nil {
		t.Fatal(err)
	}

	n.Start()
	expectAttempt(t, n.Take("t", "g", 1, lease), 1, "m0")
}

func expectRefusal(t *testing.T, config server.Config, want string) {
	t.Helper()
	n, err := server.Start(config)
	if err == nil {
		t.Fatalf("the node started in spite of %s, and closed with %v", want, n.Close())
	}
	if !strings.Contains(err.Error(), want) {
		t.Errorf("the error %q does not name %s", err, want)
	}
}

func TestANodeThatCannotListenMakesNoFolder(t *testing.T) {
	t.Parallel()
	config := loopbackConfig(t)
	config.PeerListen = start(t, loopbackConfig(t)).PeerAddress()
	expectRefusal(t, config, "--peer-listen")
	if _, err := os.Stat(config.Dir); !os.IsNotExist(err) {
		t.Errorf("the folder exists: %v", err)
	}
}

func TestStoppingTellsAWaitingClientToGoElsewhere(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.CreateGroup("g", nil)
	connection, err := grpc.NewClient("passthrough:///"+n.Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = connection.Close() }()
	answer := make(chan error, 1)
	go func(ctx context.Context) {
		_, err := apipb.NewAdminClient(connection).Receive(ctx,
			&apipb.ReceiveRequest{Topic: "t", Group: "g", ClientId: "waiting", MaxMessages: 1, InvisibleMs: 1000, WaitMs: 60_000})
		answer <- err
	}(c.Context())
	awaitClients(c, "g", "waiting")

	n.Stop()
	if err := <-answer; status.Code(err) != codes.Unavailable {
		t.Errorf("the poll got %v", err)
	}
}
