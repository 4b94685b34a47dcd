//go:build linux

package lab

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const (
	scrapePeriod = 250 * time.Millisecond
	httpTimeout  = time.Second
)

// Ready returns why the node is not ready, or nil.
func (n *Node) Ready(ctx context.Context) error {
	if err := n.lab.probe.Ready(ctx, n.port(httpPort)); err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	return nil
}

// Scrape returns the node's metrics, or nil if it does not answer.
func (n *Node) Scrape(ctx context.Context) launch.Metrics {
	p := n.current()
	if p == nil {
		return nil
	}
	metrics, err := n.lab.probe.Metrics(ctx, n.port(httpPort))
	if err != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// Otherwise the answer may be the next life's.
	if n.process == p {
		for key, value := range metrics {
			if name, _, _ := strings.Cut(key, "{"); strings.HasPrefix(name, "ferry_") && strings.HasSuffix(name, "_total") {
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
func (n *Node) Counters() launch.Metrics {
	n.mu.Lock()
	defer n.mu.Unlock()
	sums := launch.Metrics{}
	for _, life := range n.lives {
		for key, value := range life.counters {
			sums[key] += value
		}
	}
	return sums
}
