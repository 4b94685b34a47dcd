package cluster_test

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestAClusterHoldsOnlySoManyNodes(t *testing.T) {
	const most = 15
	r := newRig(t, 1, cluster.Tuning{})
	// A record counts, though its join went no further.
	for i := range most - 2 {
		member := &apipb.Member{Id: datadir.NewID(), Name: fmt.Sprint("absent", i), PeerAddress: fmt.Sprint("absent", i, ":1"), FeatureLevel: fsm.FeatureLevel}
		r.propose(&statepb.Command{Kind: &statepb.Command_PutMember{PutMember: member}})
	}
	r.join(r.add("last"))
	extra := r.add("extra")
	err := r.onLeader(func(leader *node) error { return leader.Join(r.ctx, extra.Identity().Member) })
	wantFault(t, err, apipb.Code_LIMIT_REACHED, fmt.Sprint(most, " nodes"))
}
