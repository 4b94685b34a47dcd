//go:build upgrade && linux

package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
)

var (
	oldBinary = flag.String("old", "", "the absolute `PATH` of the last release's binary")
	newBinary = flag.String("new", "", "the absolute `PATH` of the binary to upgrade to")
)

// patience only turns a hang into a failure.
const patience = time.Minute

// rig is a secured cluster of `ferry serve` processes. Its Client may do everything.
type rig struct {
	*client.Client
	t     *testing.T
	ctx   context.Context
	dir   string
	certs certs.Files
	nodes []*node
}

type node struct {
	name, dir, address, peerAddress string

	binary  string
	process *os.Process
	exited  chan struct{}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRig starts no node.
func newRig(t *testing.T, names ...string) *rig {
	r := &rig{t: t, ctx: t.Context(), dir: t.TempDir()}
	r.run(*oldBinary, "cert init certs --host 127.0.0.1")
	inCerts := func(name string) string { return filepath.Join(r.dir, "certs", name) }
	r.certs = certs.Files{CA: inCerts("ca.pem"), Cert: inCerts("127.0.0.1.pem"), Key: inCerts("127.0.0.1-key.pem")}
	for _, name := range names {
		r.nodes = append(r.nodes, r.newNode(name))
	}
	r.Client = r.connect(r.certs, "", "")
	return r
}

func (r *rig) addresses() (addresses []string) {
	for _, n := range r.nodes {
		addresses = append(addresses, n.address)
	}
	return addresses
}

// connect prefers a node at random, so that calls are forwarded between versions both ways.
func (r *rig) connect(files certs.Files, user, secret string) *client.Client {
	config, err := certs.ToNodes(files)
	must(r.t, err)
	servers := r.addresses()
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	c, err := client.New(client.Config{Servers: servers, Timeout: patience, TLS: config, AccessKey: user, Secret: secret})
	must(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

func (r *rig) newNode(name string) *node {
	n := &node{name: name, dir: filepath.Join(r.dir, name), address: freeAddress(r.t), peerAddress: freeAddress(r.t)}
	r.t.Cleanup(func() {
		n.stop(syscall.SIGKILL)
		if log := n.log(); r.t.Failed() {
			r.t.Logf("the log of %s:\n%s", name, log[max(0, len(log)-4<<10):])
		}
	})
	return n
}

// A restart must find its ports free, so they lie below those that the system hands out.
var lastPort = 10000 + rand.IntN(19000)

func freeAddress(t *testing.T) string {
	for range 1000 {
		lastPort++
		address := fmt.Sprintf("127.0.0.1:%d", lastPort)
		if listener, err := net.Listen("tcp", address); err == nil {
			must(t, listener.Close())
			return address
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// try runs a command line, which has no quotes, against the cluster.
func (r *rig) try(binary, line string) (string, error) {
	command := exec.CommandContext(r.ctx, binary, strings.Fields(line)...)
	command.Dir = r.dir
	command.Env = []string{
		"FERRY_SERVER=" + strings.Join(r.addresses(), ","), "FERRY_TIMEOUT=" + patience.String(),
		"FERRY_CA=" + r.certs.CA, "FERRY_TLS_CERT=" + r.certs.Cert, "FERRY_TLS_KEY=" + r.certs.Key,
	}
	output, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", binary, line, err, output)
	}
	return string(output), err
}

func (r *rig) run(binary, line string) string {
	r.t.Helper()
	output, err := r.try(binary, line)
	must(r.t, err)
	return output
}

// start gives a node small files and a short log, so that a brief run has checkpoints,
// compactions and snapshots.
func (r *rig) start(n *node, binary string) {
	log, err := os.OpenFile(n.dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(r.t, err)
	serve := exec.Command(binary, "serve", "--data", n.dir, "--name", n.name,
		"--listen", n.address, "--peer-listen", n.peerAddress, "--http-listen", "off",
		"--tls-cert", r.certs.Cert, "--tls-key", r.certs.Key, "--peer-ca", r.certs.CA,
		"--segment-bytes", "1MiB", "--checkpoint-bytes", "2MiB", "--trailing-bytes", "2MiB")
	serve.Stdout, serve.Stderr, serve.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(r.t, errors.Join(serve.Start(), log.Close()))
	exited := make(chan struct{})
	n.binary, n.process, n.exited = binary, serve.Process, exited
	go func() {
		_ = serve.Wait() // Any end that the test did not ask for fails it.
		close(exited)
	}()
}

func (n *node) stop(signal syscall.Signal) {
	if n.process != nil {
		_ = n.process.Signal(signal) // It may have ended already.
		<-n.exited
	}
}

func (n *node) log() string {
	text, _ := os.ReadFile(n.dir + ".log")
	return string(text)
}

// replace follows "Upgrading" in docs/operating.md.
func (r *rig) replace(n *node, signal syscall.Signal, binary string) {
	r.t.Helper()
	r.run(n.binary, "cluster can-stop "+n.name+" --wait 1m")
	n.stop(signal)
	r.start(n, binary)
	r.awaitHealth()
}

func (r *rig) eventually(check func() error) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		for _, n := range r.nodes {
			select {
			case <-n.exited:
				r.t.Fatalf("node %s has died", n.name)
			default:
			}
		}
		switch {
		case r.t.Failed():
			r.t.FailNow()
		case err == nil:
			return
		case time.Now().After(deadline):
			r.t.Fatalf("after %s: %v", patience, err)
		}
	}
}

// awaitHealth waits until each node has caught up, and is on record with its binary's level.
func (r *rig) awaitHealth() {
	r.t.Helper()
	levels := map[string]uint32{}
	for _, n := range r.nodes {
		levels[n.name] = r.levelOf(n.binary)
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

func (r *rig) levelOf(binary string) uint32 {
	var version struct {
		Level uint32 `json:"feature_level"`
	}
	must(r.t, json.Unmarshal([]byte(r.run(binary, "version --json")), &version))
	return version.Level
}

func (r *rig) elect(n *node) {
	r.t.Helper()
	r.eventually(func() error {
		if status, err := r.ClusterStatus(r.ctx, &apipb.Empty{}); err != nil || status.Leader == n.name {
			return err
		}
		_, err := r.TransferLeader(r.ctx, &apipb.Name{Name: n.name})
		return errors.Join(fmt.Errorf("%s does not lead", n.name), err)
	})
}

// verify wants the same hash from every node.
func (r *rig) verify(binary string) {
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

// host has an empty node join, by a snapshot of the leader, and removes it again.
func (r *rig) host(name, binary string) {
	r.t.Helper()
	guest := r.newNode(name)
	r.start(guest, binary)
	r.run(binary, "cluster join "+guest.address+" --wait 1m")
	r.nodes = append(r.nodes, guest)
	r.awaitHealth()
	r.verify(binary)
	if !strings.Contains(guest.log(), "cause=snapshot") {
		r.t.Fatalf("%s joined without a snapshot", name)
	}
	r.nodes = r.nodes[:len(r.nodes)-1]
	r.run(binary, "cluster remove "+name)
	guest.stop(syscall.SIGKILL)
}
