package launch

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// fakeNodes returns nodes whose binary is a shell script.
func fakeNodes(t *testing.T, script string, names ...string) (nodes []*Node) {
	t.Helper()
	dir := t.TempDir()
	binary := filepath.Join(dir, "ferry")
	if err := os.WriteFile(binary, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		n, err := NewNode(binary, dir, name)
		if err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func TestStartClusterReportsANodeThatExitsAndKillsTheRest(t *testing.T) {
	nodes := fakeNodes(t, `if [ "$3" = bad ]; then echo port is taken; exit 1; fi; exec sleep 60`, "good", "bad")
	if _, err := StartCluster(t.Context(), nodes); !strings.Contains(fmt.Sprint(err), "bad.log ends: port is taken") {
		t.Errorf("got %v", err)
	}
	if state := nodes[0].State(); state.Success() {
		t.Errorf("the other node was left to run: %v", state)
	}
}

func TestOnlyTheGivenFerryVariablesReachAChild(t *testing.T) {
	t.Setenv("FERRY_SERVER", "inherited")
	t.Setenv("FERRY_SECRET", "inherited")
	n := fakeNodes(t, `echo "$FERRY_SERVER,$FERRY_SECRET,$FERRY_GIVEN"`, "n1")[0]
	n.Env = []string{"FERRY_GIVEN=given"}
	for range 2 {
		if err := n.Start(); err != nil {
			t.Fatal(err)
		}
		<-n.Done()
	}
	if got := n.Log(); got != ",,given\n,,given\n" {
		t.Errorf("two starts logged %q", got)
	}
	if got, err := (CLI{Binary: n.Binary, Servers: []string{n.Address}}).Run(t.Context()); err != nil || string(got) != n.Address+",,\n" {
		t.Errorf("the command printed %q, %v", got, err)
	}
}

func TestFreeAddressesAreDistinct(t *testing.T) {
	addresses, err := FreeAddresses(50)
	if slices.Sort(addresses); err != nil || len(slices.Compact(addresses)) != 50 {
		t.Errorf("got %v, %v", addresses, err)
	}
}

func TestProbeReadsASecuredNode(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			http.Error(w, "no leader", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprint(w, "# HELP a Up to 9\na{by=\"x y\"} 1\na{by=\"z\"} 2\nab 4e+06\n")
	}))
	defer server.Close()
	probe, address := NewProbe(server.Client().Transport.(*http.Transport).TLSClientConfig, time.Minute), server.Listener.Addr().String()
	if err := probe.Ready(t.Context(), address); !strings.Contains(fmt.Sprint(err), "no leader") {
		t.Errorf("Ready gave %v", err)
	}
	if metrics, err := probe.Metrics(t.Context(), address); err != nil || len(metrics) != 3 || metrics.Sum("a") != 3 || metrics["ab"] != 4e6 {
		t.Errorf("got %v, %v", metrics, err)
	}
	if value, err := probe.Metric(t.Context(), address, "absent"); err == nil {
		t.Errorf("a missing series gave %v", value)
	}
}
