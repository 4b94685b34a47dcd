package metrics

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ferrymq/ferry/internal/shardid"
)

// groups has the instruments of each Raft group that the node has hosted. They outlast a
// replica, so that a repair resets no counter.
type groups struct {
	mu   sync.Mutex
	byID map[uint32]*group
	// hosted is nil if all are shown.
	hosted func() (ids []uint32, split bool)
}

type group struct {
	set         *Set
	instruments *prometheus.Registry
}

// ForShard returns the node's Set with the instruments of one Raft group's replica.
func (s *Set) ForShard(id uint32) *Set {
	g := s.groups
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byID[id] == nil {
		instruments := prometheus.NewRegistry()
		g.byID[id] = &group{s.forReplica(promauto.With(instruments)), instruments}
	}
	return g.byID[id].set
}

// ShowOnly has each scrape ask which groups the node hosts, and whether the cluster is split.
func (s *Set) ShowOnly(hosted func() (ids []uint32, split bool)) {
	s.groups.mu.Lock()
	defer s.groups.mu.Unlock()
	s.groups.hosted = hosted
}

// Labelled adds the label shard to a collector's series, if the cluster is split.
func Labelled(collector prometheus.Collector, id uint32, split bool) prometheus.Collector {
	if !split {
		return collector
	}
	return prometheus.WrapCollectorWith(prometheus.Labels{"shard": shardid.Label(id)}, collector)
}

// Describe sends no descriptors, since the split changes them.
func (*groups) Describe(chan<- *prometheus.Desc) {}

func (g *groups) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	byID, hosted := maps.Clone(g.byID), g.hosted
	g.mu.Unlock()
	ids, split := slices.Collect(maps.Keys(byID)), len(byID) > 1
	if hosted != nil {
		ids, split = hosted()
	}
	for _, id := range ids {
		if group := byID[id]; group != nil {
			Labelled(group.instruments, id, split).Collect(out)
		}
	}
}
