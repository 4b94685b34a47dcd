//go:build linux

package lab

import (
	"cmp"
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

// series is a metric of one Raft group. Before the split no metric has the label shard, and after it those of the
// whole node have none.
type series struct {
	// name lacks that label.
	name, shard string
}

func parseSeries(text string) series {
	before, rest, labelled := strings.Cut(text, `shard="`)
	if !labelled {
		return series{name: text}
	}
	shard, after, _ := strings.Cut(rest, `"`)
	if more, found := strings.CutPrefix(after, ","); found {
		return series{before + more, shard}
	}
	return series{strings.TrimSuffix(strings.TrimSuffix(before, ",")+after, "{}"), shard}
}

// ofGroup returns a group's metrics and the node's own, as a cluster of one shard would show them.
func ofGroup(all launch.Metrics, group Group) launch.Metrics {
	chosen, split := launch.Metrics{}, false
	for text, value := range all {
		parsed := parseSeries(text)
		if split = split || parsed.shard != ""; parsed.shard == "" || parsed.shard == group.Label() {
			chosen[parsed.name] = value
		}
	}
	if !split && group != 0 {
		clear(chosen)
	}
	return chosen
}

// ScrapeGroup returns the metrics of the node and its replica of a group, or nil if it does not answer.
func (n *Node) ScrapeGroup(ctx context.Context, group Group) launch.Metrics {
	if all := n.scrape(ctx); all != nil {
		return ofGroup(all, group)
	}
	return nil
}

// Scrape returns the node's metrics, each summed over its replicas, or nil if it does not answer.
func (n *Node) Scrape(ctx context.Context) (sums launch.Metrics) {
	if all := n.scrape(ctx); all != nil {
		sums = launch.Metrics{}
		for text, value := range all {
			sums[parseSeries(text).name] += value
		}
	}
	return sums
}

func (n *Node) scrape(ctx context.Context) launch.Metrics {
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
		for text, value := range metrics {
			if name, _, _ := strings.Cut(text, "{"); strings.HasPrefix(name, "ferry_") && strings.HasSuffix(name, "_total") {
				// Shard 0's counters gain their label at the split, and count on.
				key := parseSeries(text)
				key.shard = cmp.Or(key.shard, "0")
				p.counters[key] = max(p.counters[key], value)
			}
		}
	}
	return metrics
}

// watch scrapes periodically, because counters are lost when a process exits.
func (n *Node) watch(ctx context.Context) {
	for ; ctx.Err() == nil; Sleep(ctx, scrapePeriod) {
		n.scrape(ctx)
	}
}

// Counters sums the last scraped counters of every replica and process that the node has had.
func (n *Node) Counters() launch.Metrics {
	n.mu.Lock()
	defer n.mu.Unlock()
	sums := launch.Metrics{}
	for _, p := range n.incarnations {
		for key, value := range p.counters {
			sums[key.name] += value
		}
	}
	return sums
}
