//go:build upgrade && linux

package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

var (
	oldBinary = flag.String("old", "", "the absolute `PATH` of the last release's binary")
	newBinary = flag.String("new", "", "the absolute `PATH` of the binary to upgrade to")
)

var must = launchtest.Must

// testCluster is a secured cluster of `ferry serve` processes. Its Client has every right.
type testCluster struct {
	*adminclient.Client
	t     *testing.T
	ctx   context.Context
	dir   string
	certs certs.Files
	nodes []*launch.Node
}

// newTestCluster prepares the nodes, and does not start them.
func newTestCluster(t *testing.T, names ...string) *testCluster {
	r := &testCluster{t: t, ctx: t.Context(), dir: t.TempDir()}
	var err error
	r.certs, err = launch.LoopbackCerts(r.ctx, *oldBinary, filepath.Join(r.dir, "certs"))
	must(t, err)
	for _, name := range names {
		r.nodes = append(r.nodes, r.newNode(name))
	}
	r.Client = r.connect(r.certs, "", "")
	return r
}

// connect prefers a node at random, so that calls are forwarded between versions both ways.
func (r *testCluster) connect(files certs.Files, user, secret string) *adminclient.Client {
	config, err := certs.ToNodes(files)
	must(r.t, err)
	servers := launch.Addresses(r.nodes)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	c, err := adminclient.New(adminclient.Config{Servers: servers, Timeout: launchtest.Timeout, TLS: config, AccessKey: user, Secret: secret})
	must(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

// newNode gives a node small files and a short log, so that a brief run has checkpoints,
// compactions and snapshots.
func (r *testCluster) newNode(name string) *launch.Node {
	n := launchtest.NewNode(r.t, *oldBinary, r.dir, name)
	n.Certs, n.HTTPAddress = r.certs, "off"
	n.Flags = []string{"--segment-bytes", "1MiB", "--checkpoint-bytes", "2MiB", "--trailing-bytes", "2MiB"}
	return n
}

func (r *testCluster) cli(binary string) launch.CLI {
	return launch.CLI{
		Binary: binary, Servers: launch.Addresses(r.nodes), Certs: r.certs, Dir: r.dir,
		Env: []string{"FERRY_TIMEOUT=" + launchtest.Timeout.String()},
	}
}

// try runs a command line, which has no quotes, against the cluster.
func (r *testCluster) try(binary, line string) (string, error) {
	output, err := r.cli(binary).Command(r.ctx, strings.Fields(line)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", binary, line, err, output)
	}
	return string(output), err
}

func (r *testCluster) run(binary, line string) string {
	r.t.Helper()
	output, err := r.try(binary, line)
	must(r.t, err)
	return output
}

func (r *testCluster) start(n *launch.Node, binary string) {
	r.t.Helper()
	n.Binary = binary
	must(r.t, n.Start())
}

// replace follows "Upgrading" in docs/operating.md.
func (r *testCluster) replace(n *launch.Node, signal syscall.Signal, binary string) {
	r.t.Helper()
	r.run(n.Binary, "cluster can-stop "+n.Name+" --wait 1m")
	n.Stop(signal)
	r.start(n, binary)
	r.awaitHealth()
}

func (r *testCluster) eventually(check func() error) {
	r.t.Helper()
	launchtest.Eventually(r.t, r.nodes, check)
}

// awaitHealth waits until each node has caught up, and the cluster has recorded its binary's feature level.
func (r *testCluster) awaitHealth() {
	r.t.Helper()
	levels := map[string]uint32{}
	for _, n := range r.nodes {
		levels[n.Name] = r.levelOf(n.Binary)
	}
	r.eventually(func() error {
		status, err := r.ClusterStatus(r.ctx, &apipb.Empty{})
		for _, n := range status.GetNodes() {
			if n.Role == apipb.Role_ROLE_DOWN || n.Trouble != apipb.Trouble_TROUBLE_NONE || n.Member.FeatureLevel != levels[n.Member.Name] {
				return fmt.Errorf("a node is not well: %v", n)
			}
		}
		return err
	})
}

func (r *testCluster) levelOf(binary string) uint32 {
	var version struct {
		Level uint32 `json:"feature_level"`
	}
	must(r.t, json.Unmarshal([]byte(r.run(binary, "version --json")), &version))
	return version.Level
}

func (r *testCluster) elect(n *launch.Node) {
	r.t.Helper()
	r.eventually(func() error {
		if status, err := r.ClusterStatus(r.ctx, &apipb.Empty{}); err != nil || status.Leader == n.Name {
			return err
		}
		_, err := r.TransferLeader(r.ctx, &apipb.Name{Name: n.Name})
		return errors.Join(fmt.Errorf("%s does not lead", n.Name), err)
	})
}

// verify requires the same state hash from every node.
func (r *testCluster) verify(binary string) {
	r.t.Helper()
	var verdict struct{ Replicas []struct{ Hash string } }
	output := r.run(binary, "cluster verify --json")
	must(r.t, json.Unmarshal([]byte(output), &verdict))
	for _, replica := range verdict.Replicas {
		if replica.Hash == "" || replica.Hash != verdict.Replicas[0].Hash {
			r.t.Fatalf("the replicas do not agree: %s", output)
		}
	}
	if len(verdict.Replicas) != len(r.nodes) {
		r.t.Fatalf("not each of %d nodes was compared: %s", len(r.nodes), output)
	}
}

// joinAndRemove joins an empty node, which must install a snapshot, and removes it again.
func (r *testCluster) joinAndRemove(name, binary string) {
	r.t.Helper()
	joiner := r.newNode(name)
	r.start(joiner, binary)
	r.run(binary, "cluster join "+joiner.Address+" --wait 1m")
	r.nodes = append(r.nodes, joiner)
	r.awaitHealth()
	r.verify(binary)
	if !strings.Contains(joiner.Log(), "cause=snapshot") {
		r.t.Fatalf("%s joined without a snapshot", name)
	}
	r.nodes = r.nodes[:len(r.nodes)-1]
	r.run(binary, "cluster remove "+name)
	joiner.Stop(syscall.SIGKILL)
}
