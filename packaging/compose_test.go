//go:build linux

// Package packaging tests the files that Ferry is shipped with. It has no other code.
package packaging

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ferrymq/ferry/internal/cli"
)

// TestMain puts this binary on the path as ferry.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"ferry": func() { os.Exit(cli.Main("test")) }})
}

func TestComposeFormsOneSecuredClusterHoweverOftenItIsBroughtUp(t *testing.T) {
	e := newEngine(t)
	e.mustUp()
	cluster := clusterOf(e, "ferry2")
	secret, err := os.ReadFile(e.volume("admin") + "/admin.secret")
	if err != nil || strings.Contains(e.logs(), strings.TrimSpace(string(secret))) {
		t.Fatalf("the secret is not in its file alone: %v", err)
	}
	if _, err := os.Stat(e.volume("tls") + "/ca-key.pem"); err == nil {
		t.Error("the nodes can read the authority's key")
	}

	// A user on the host has the two files, and a published port.
	asHost := func(command string) (string, error) {
		return e.run(e.process(append(strings.Fields("ferry "+command), "--server", e.published("127.0.0.1:8091"), "--ca", "tls/ca.pem")...))
	}
	asAdmin := func(command string) string {
		t.Helper()
		printed, err := asHost(command + " --access-key admin --secret-file admin/admin.secret")
		if err != nil {
			t.Fatal(err)
		}
		return printed
	}
	if _, err := asHost("send orders anonymous"); !strings.Contains(fmt.Sprint(err), "access key") {
		t.Errorf("a send with no credential gave %v", err)
	}
	asAdmin("send orders kept")

	e.mustUp()
	e.down()
	e.mustUp()
	if again := clusterOf(e, "ferry1"); again != cluster || !strings.Contains(asAdmin("receive orders --group g"), "kept") {
		t.Fatalf("cluster %s came back as %s, or without its message", cluster, again)
	}

	e.down()
	if err := os.RemoveAll(e.volume("data1")); err != nil {
		t.Fatal(err)
	}
	e.mustUp()
	if again := clusterOf(e, "ferry1"); again != cluster {
		t.Fatalf("the replaced node is in cluster %s, not %s", again, cluster)
	}
}

// clusterOf returns the id of a node's cluster, which must keep a quorum without one voter.
func clusterOf(e *engine, service string) string {
	e.t.Helper()
	e.exec(service, "ferry", "cluster", "can-stop", "--wait", waitTimeout.String())
	var status struct {
		ID string `json:"cluster_id"`
	}
	printed := e.exec(service, "ferry", "cluster", "status", "--json")
	if err := json.Unmarshal([]byte(printed), &status); err != nil || status.ID == "" {
		e.t.Fatalf("the status is %s: %v", printed, err)
	}
	return status.ID
}

// A classic client dials what its route says, and the host cannot resolve a service's name.
func TestComposeRoutesClassicClientsAndBrowsersToPublishedPorts(t *testing.T) {
	e := newEngine(t)
	for name := range e.hosts {
		s := e.services[name]
		if address := s.Environment["FERRY_CLASSIC_ADDRESS"]; !slices.Contains(s.Ports, address+":8081") {
			t.Errorf("%s gives classic clients the address %q, and publishes %v", name, address, s.Ports)
		}
		if address := s.Environment["FERRY_HTTP_ADVERTISE"]; !slices.Contains(s.Ports, address+":8083") {
			t.Errorf("%s links to its console at %q, and publishes %v", name, address, s.Ports)
		}
	}
}
