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
	if err := n.probe.Ready(ctx, n.port(httpPort)); err != nil {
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
	metrics, err := n.probe.Metrics(ctx, n.port(httpPort))
	if err != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// After a restart the metrics may be the next process's.
	if n.process == p {
		for key, value := range metrics {
			if name, _, _ := strings.Cut(key, "{"); strings.HasPrefix(name, "ferry_") && strings.HasSuffix(name, "_total") {
				p.counters[key] = max(p.counters[key], value)
			}
		}
	}
	return metrics
}

// watch scrapes periodically, because counters are lost when a process exits.
func (n *Node) watch(ctx context.Context) {
	for ; ctx.Err() == nil; Sleep(ctx, scrapePeriod) {
		n.Scrape(ctx)
	}
}

// Counters sums the last scraped counters of every process that the node has had.
func (n *Node) Counters() launch.Metrics {
	n.mu.Lock()
	defer n.mu.Unlock()
	sums := launch.Metrics{}
	for _, p := range n.incarnations {
		for key, value := range p.counters {
			sums[key] += value
		}
	}
	return sums
}
