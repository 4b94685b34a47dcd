//go:build linux

package lab

import (
	"maps"
	"testing"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

func TestMetricsOfAGroup(t *testing.T) {
	unsplit := launch.Metrics{"leads": 1}
	split := launch.Metrics{"ready": 1, `leads{shard="0"}`: 0, `leads{shard="catalog"}`: 1, `n{a="x",shard="1"}`: 2, `n{shard="1",z="y"}`: 3}
	for _, test := range []struct {
		all   launch.Metrics
		group Group
		want  launch.Metrics
	}{
		{unsplit, 0, unsplit},
		{unsplit, Catalog, launch.Metrics{}},
		{split, 0, launch.Metrics{"ready": 1, "leads": 0}},
		{split, Catalog, launch.Metrics{"ready": 1, "leads": 1}},
		{split, 1, launch.Metrics{"ready": 1, `n{a="x"}`: 2, `n{z="y"}`: 3}},
	} {
		if got := ofGroup(test.all, test.group); !maps.Equal(got, test.want) {
			t.Errorf("%s of %v: got %v", test.group, test.all, got)
		}
	}
}
