package server_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// fetch returns an error unless a page has a status, and holds each text.
func fetch(address, path string, status int, texts ...string) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: nodetest.Timeout}
	response, err := client.Get("http://" + address + path)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != status {
		return fmt.Errorf("%s has status %d, not %d: %s", path, response.StatusCode, status, page)
	}
	for _, text := range texts {
		if !strings.Contains(string(page), text) {
			return fmt.Errorf("%s lacks %q:\n%s", path, text, page)
		}
	}
	return nil
}

func TestANodeIsLiveAtOnceAndReadyOnlyInACluster(t *testing.T) {
	t.Parallel()
	n := start(t, loopbackConfig(t))
	for _, err := range []error{
		fetch(n.HTTPAddress(), "/livez", http.StatusOK),
		fetch(n.HTTPAddress(), "/readyz", http.StatusServiceUnavailable, "ferry cluster init"),
		fetch(n.HTTPAddress(), "/metrics", http.StatusOK, "\nferry_has_leader 0\n"),
		fetch(n.HTTPAddress(), "/other", http.StatusNotFound),
	} {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestProbesAndMetricsAreTrueOnEveryNode(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n, messages := c.Leader(), nodetest.Messages("m", 7)
	messages[0].DelayMs = new(time.Minute.Milliseconds())
	for _, message := range messages[1:3] {
		message.DelayMs = new(time.Hour.Milliseconds())
	}
	setLiteTimeout(c, time.Hour)
	n.CreateGroup("g", &apipb.GroupConfig{Exclusive: new(true)})
	n.Send("t", messages...)
	c.Advance(2 * time.Minute)
	n.Ack("g", n.Take("t", "g", 5, lease)[0])
	subscribe(c, "g", "loser", "a", "b", "c")
	subscribe(c, "g", "winner", "a")

	for _, n := range c.Nodes {
		c.Eventually(func() error { return fetch(n.HTTPAddress, "/readyz", http.StatusOK) })
		c.Eventually(func() error {
			return fetch(n.HTTPAddress, "/metrics", http.StatusOK,
				"\nferry_has_leader 1\n", "\nferry_timers_pending 2\n", "\nferry_timer_lateness_seconds_count 1\n",
				"\nferry_lite_subscriptions 3\n", "\nferry_lite_tombstones 1\n", "\nferry_group_backlog{group=\"g\"} 4\n",
				"\nferry_leader_changes_total ", "\nferry_fsync_duration_seconds_count ",
				`ferry_corrections_total{cause="conflict"} `, `ferry_corrections_total{cause="crash"} 0`,
				`ferry_corrections_total{cause="snapshot"} `, `ferry_corrections_total{cause="recovery"} 0`)
		})
	}

	old := c.Leader()
	witness := c.Nodes[(slices.Index(c.Nodes, old)+1)%3]
	changes := witness.Metric("ferry_leader_changes_total")
	old.Isolate()
	c.Eventually(func() error { return fetch(old.HTTPAddress, "/readyz", http.StatusServiceUnavailable, "no leader") })
	c.Eventually(func() error {
		return fetch(old.HTTPAddress, "/metrics", http.StatusOK, "\nferry_has_leader 0\n", "\nferry_is_leader 0\n", "\nferry_timers_pending 2\n")
	})
	if err := fetch(old.HTTPAddress, "/livez", http.StatusOK); err != nil {
		t.Error(err)
	}
	old.Heal()
	c.Elect(witness)
	awaitRise(c, witness, changes, "ferry_leader_changes_total")
}
