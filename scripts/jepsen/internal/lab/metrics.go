//go:build linux

package lab

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	scrapePeriod = 250 * time.Millisecond
	httpTimeout  = time.Second
)

// Metrics are keyed as they are printed, with their labels.
type Metrics map[string]float64

// Sum adds up a metric over its labels.
func (m Metrics) Sum(name string) (sum float64) {
	for key, value := range m {
		if key == name || strings.HasPrefix(key, name+"{") {
			sum += value
		}
	}
	return sum
}

func parseMetrics(text string) Metrics {
	metrics := Metrics{}
	for line := range strings.Lines(text) {
		if at := strings.LastIndexByte(line, ' '); at > 0 && strings.HasPrefix(line, "ferry_") {
			if value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64); err == nil {
				metrics[line[:at]] = value
			}
		}
	}
	return metrics
}

func newBrowser(config *tls.Config) *http.Client {
	return &http.Client{Timeout: httpTimeout, Transport: &http.Transport{DisableCompression: true, TLSClientConfig: config}}
}

func (n *Node) get(ctx context.Context, path string) (string, error) {
	web, scheme := n.lab.security.browser()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+n.port(httpPort)+path, nil)
	if err != nil {
		return "", err
	}
	response, err := web.Do(request)
	if err != nil {
		return "", fmt.Errorf("%s: %w", n.Name, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", n.Name, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// Ready returns why the node is not ready, if it is not.
func (n *Node) Ready(ctx context.Context) error {
	_, err := n.get(ctx, "/readyz")
	return err
}

// Scrape returns the node's metrics, or nil if it does not answer.
func (n *Node) Scrape(ctx context.Context) Metrics {
	p := n.current()
	if p == nil {
		return nil
	}
	text, err := n.get(ctx, "/metrics")
	if err != nil {
		return nil
	}
	metrics := parseMetrics(text)
	n.mu.Lock()
	defer n.mu.Unlock()
	// Otherwise the answer may be the next life's.
	if n.process == p {
		for key, value := range metrics {
			if name, _, _ := strings.Cut(key, "{"); strings.HasSuffix(name, "_total") {
				p.counters[key] = max(p.counters[key], value)
			}
		}
	}
	return metrics
}

// watch keeps scraping, since counters die with their process.
func (n *Node) watch(ctx context.Context) {
	for ; ctx.Err() == nil; Sleep(ctx, scrapePeriod) {
		n.Scrape(ctx)
	}
}

// Counters adds up the node's counters over all its lives, as they were last seen.
func (n *Node) Counters() Metrics {
	n.mu.Lock()
	defer n.mu.Unlock()
	sums := Metrics{}
	for _, life := range n.lives {
		for key, value := range life.counters {
			sums[key] += value
		}
	}
	return sums
}
