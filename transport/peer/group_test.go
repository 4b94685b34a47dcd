package peer

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

func TestACallGoesToItsOwnGroup(t *testing.T) {
	p := newPair(t)
	route := func(id string, epoch uint64) func() *peerpb.Route {
		return func() *peerpb.Route { return &peerpb.Route{ClusterId: "c", Epoch: epoch, NodeId: id} }
	}
	p.caller.Group(2).Attach(nil, route("a2", 7))
	vote := func(id string) error {
		return failed(p.caller.Group(2).Peer(id, p.address).Vote(p.ctx, &peerpb.VoteRequest{}))
	}
	wantFault(t, vote("b"), apipb.Code_UNAVAILABLE, "shard 2, of which this node has no open replica")
	p.callee.Group(2).Attach(p.node, route("b2", 7))
	wantFault(t, vote("b"), apipb.Code_UNAVAILABLE, "this is node b2")
	wantFault(t, vote("b2"), apipb.Code_LIMIT_REACHED, "reached the node")
	p.callee.Group(2).Detach()
	wantFault(t, vote("b2"), apipb.Code_UNAVAILABLE, "no open replica")

	// What is for the node passes between two whose roots differ.
	p.callee.Group(shardid.Catalog).Attach(p.node, route("b", 1))
	p.callee.SetRoot(shardid.Catalog)
	p.callee.Group(0).Detach()
	for _, bytes := range []int{1, 1 << 20} {
		_, err := p.caller.Forward(p.ctx, "b", p.address, "method", make([]byte, bytes))
		wantFault(t, err, apipb.Code_LIMIT_REACHED, "reached the node")
	}
	remote := p.caller.Peer("b", p.address)
	wantFault(t, failed(remote.Survey(p.ctx, &peerpb.SurveyRequest{})), apipb.Code_UNAVAILABLE, "no open replica")
	attach(p.caller, nil, &peerpb.Route{NodeId: "a"})
	wantFault(t, failed(remote.Survey(p.ctx, &peerpb.SurveyRequest{})), apipb.Code_LIMIT_REACHED, "reached the node")
	wantFault(t, failed(remote.Admit(p.ctx, &peerpb.AdmitRequest{})), apipb.Code_LIMIT_REACHED, "reached the node")
}
