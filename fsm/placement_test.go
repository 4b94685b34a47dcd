package fsm

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestPlacementTakesOnlyCurrentPlansAndReports(t *testing.T) {
	frozen, catalog := newRig(t, 512), newRig(t, 512)
	frozen.do(upgrade())
	catalog.do(upgrade())
	place := func(version uint64, founder string, goal ...string) *statepb.Command {
		shard := &statepb.ShardPlacement{Shard: 1, Goal: goal, Founders: []*apipb.Member{{Id: founder}}, Serving: true}
		layout := &statepb.Layout{Version: version, Draining: []string{catalog.Members()[0].Name}}
		return &statepb.Command{Kind: &statepb.Command_Place{Place: &statepb.Place{Layout: layout, Placements: []*statepb.ShardPlacement{shard}}}}
	}
	report := func(reports uint64, replicas ...string) {
		catalog.do(&statepb.Command{Kind: &statepb.Command_ReportShard{ReportShard: &statepb.ReportShard{Shard: 1, Reports: reports, Replicas: replicas}}})
	}
	shard := func() *statepb.ShardPlacement { return catalog.Sharding().Placements[1] }
	frozen.do(&statepb.Command{Kind: &statepb.Command_Split{Split: &statepb.Split{Founders: frozen.Members()}}})
	if _, err := frozen.try(place(0, "first", "a")); err == nil {
		t.Error("shard 0 took a plan")
	}
	catalog.fillFrom(frozen, 100)

	for _, goal := range [][]string{nil, {"a", "b", "a"}} {
		if _, err := catalog.try(place(0, "first", goal...)); err == nil {
			t.Errorf("the goal %v was taken", goal)
		}
	}
	if catalog.do(place(0, "first", "a")).Count != 1 || catalog.do(place(0, "first", "b")).Count != 0 || shard().Goal[0] != "a" || shard().Serving {
		t.Errorf("of two plans from one version, the catalog has %v", shard())
	}
	if catalog.do(place(1, "second", "b")); shard().Goal[0] != "b" || shard().Founders[0].Id != "first" {
		t.Errorf("a later plan left %v", shard())
	}
	report(0, "a", "b")
	if report(0, "a"); !shard().Serving || !slices.Equal(shard().Replicas, []string{"a", "b"}) {
		t.Errorf("a late report left %v", shard())
	}
	catalog.do(&statepb.Command{Kind: &statepb.Command_RemoveMember{RemoveMember: &statepb.RemoveMember{Id: catalog.Members()[0].Id}}})
	if draining := catalog.Sharding().Layout.Draining; len(draining) != 0 {
		t.Errorf("%v is draining after its removal", draining)
	}
}
