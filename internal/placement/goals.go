package placement

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
)

const tokenBytes = 64

// Add plans a new shard on the nodes that have the fewest replicas, and returns its id. It adds
// none if a shard has the token already, or is still being formed.
func (p *Plan) Add(token string, survey Survey) (uint32, error) {
	if len(token) > tokenBytes || !utf8.ValidString(token) {
		return 0, fault.New(apipb.Code_BAD_REQUEST, "the call's key is %s, of %d bytes; send text of at most %d", fault.Quote(token), len(token), tokenBytes)
	}
	var id uint32
	for _, shard := range p.Shards {
		if token != "" && shard.Token == token {
			return shard.Shard, nil
		} else if !shard.Serving {
			shard.Token = token
			return shard.Shard, nil
		}
		id = shard.Shard + 1
	}
	// A catalog that was recovered may have lost a shard whose replicas remain.
	for _, node := range survey {
		for _, replica := range node.Replicas {
			if !replica.Waiting {
				id = max(id, replica.Shard+1)
			}
		}
	}
	if id >= shardid.Limit {
		return 0, fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d shards, which is the limit; to add room, join nodes and run `ferry shard rebalance`", shardid.Limit)
	}
	shard := &statepb.ShardPlacement{Shard: id, Token: token}
	p.Shards = append(p.Shards, shard)
	if p.fill(survey, shard); len(shard.Goal) < p.Replicas() {
		return 0, fault.New(apipb.Code_FAILED_PRECONDITION, "a shard needs %d replicas, each on a node of its own, and %d of the nodes are up and have room; %s",
			p.Replicas(), len(shard.Goal), wayToMoreNodes)
	}
	return id, nil
}

// Reclaim plans that a shard which runs, and which the catalog lacks, stays where its leader says that it is.
func (p *Plan) Reclaim(leader *forwardpb.ReplicaReport) {
	if !p.Split || p.Shard(leader.Shard) != nil {
		return
	}
	shard := &statepb.ShardPlacement{Shard: leader.Shard}
	for _, replica := range leader.Members {
		shard.Goal = with(shard.Goal, replica.Name)
	}
	p.Shards = append(p.Shards, shard)
	slices.SortFunc(p.Shards, func(a, b *statepb.ShardPlacement) int { return cmp.Compare(a.Shard, b.Shard) })
}

const wayToMoreNodes = "start or join more, or lower the count with `ferry shard rebalance --replicas N`"

// Move plans that a replica goes from one node to another. A repeat of the last move changes
// nothing. While that move lasts, naming its source or its target again sends the replica elsewhere.
func (p *Plan) Move(id uint32, from, to string, survey Survey) error {
	shard, err := p.Find(id)
	if err != nil {
		return err
	}
	wanted := func(node string) bool { return slices.Contains(shard.Goal, node) }
	leaves := from
	switch {
	case !slices.Contains(p.Nodes, from) && !wanted(from):
		return p.errNoNode(from)
	case !slices.Contains(p.Nodes, to):
		return p.errNoNode(to)
	case from == shard.MovedFrom && to == shard.MovedTo && !wanted(from) && wanted(to):
		return nil
	case from == shard.MovedFrom && !wanted(from) && wanted(shard.MovedTo) && slices.Contains(shard.Replicas, from):
		leaves = shard.MovedTo
	case !wanted(from):
		return fault.New(apipb.Code_FAILED_PRECONDITION, "shard %d has no replica to move on node %q; its replicas belong on %s", id, from, list(shard.Goal))
	}
	switch size := survey.size(id); {
	case wanted(to):
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q would have 2 replicas of shard %d, and the limit is 1; move it to a node other than %s", to, id, list(shard.Goal))
	case p.Draining(to):
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is being removed; name another, or keep it by joining it again", to)
	case survey[to] == nil:
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is down; start it, or name another", to)
	case !canTake(shard, to, size, survey):
		return fault.New(apipb.Code_FAILED_PRECONDITION, "shard %d takes %s, and node %q has %s below disk-watermark; free some space, or name another",
			id, units.FormatSize(size), to, units.FormatSize(survey[to].Room))
	}
	shard.Goal, shard.MovedFrom, shard.MovedTo = with(without(shard.Goal, leaves), to), from, to
	return nil
}

// Rebalance gives every shard the wanted number of replicas, and spreads them evenly with the
// fewest copies. If replicas is not nil, it is that number from now on.
func (p *Plan) Rebalance(replicas *uint32, survey Survey) error {
	nodes, count := p.staying(), p.Replicas()
	if replicas != nil {
		// Until the split, the default is not worth splitting for.
		if p.Split || int(*replicas) != count {
			p.Layout.Replicas = *replicas
		}
		count = int(*replicas)
	}
	switch down := survey.down(nodes); {
	case count < 1:
		return fault.New(apipb.Code_BAD_REQUEST, "a shard would have 0 replicas, and the least is 1; %d outlast the loss of a node", DefaultReplicas)
	case count > MostReplicas:
		return fault.New(apipb.Code_LIMIT_REACHED, "a shard would have %d replicas, and the limit is %d; give fewer with --replicas", count, MostReplicas)
	case count > len(nodes):
		return fault.New(apipb.Code_FAILED_PRECONDITION, "a shard would have %d replicas, each on a node of its own, and the cluster has %d nodes; join more, or give --replicas %d",
			count, len(nodes), len(nodes))
	case len(down) > 0:
		return fault.New(apipb.Code_FAILED_PRECONDITION, "a rebalance needs every node, and this found no answer from %s; start what is down, or use `ferry cluster remove` if it is gone for good", list(down))
	}
	var demands []demand
	for _, shard := range p.Shards {
		demands = append(demands, demand{count, p.costs(shard, nodes, survey)})
	}
	for i, seats := range assign(demands, make([]int, len(nodes))) {
		shard := p.Shards[i]
		if shard.Goal = namesOf(nodes, seats); len(shard.Goal) < count {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "shard %d needs %d replicas, and %d of the nodes have room for its %s; free some space, or join more",
				shard.Shard, count, len(shard.Goal), units.FormatSize(survey.size(shard.Shard)))
		}
	}
	p.Layout.LeadersHeldUntilMs = 0
	return nil
}

// Drain plans that a node's replicas go elsewhere, and that it then leaves. The replicas of a node
// that is down count for nothing already, so it may leave although no node can take them yet.
func (p *Plan) Drain(node string, survey Survey) error {
	member, count := slices.Contains(p.Nodes, node), p.Replicas()
	if !member && len(p.Holds(node)) == 0 {
		return p.errNoNode(node)
	} else if member && !p.Draining(node) {
		p.Layout.Draining = with(p.Layout.Draining, node)
	}
	var short []*statepb.ShardPlacement
	for _, shard := range p.Shards {
		if !slices.Contains(shard.Goal, node) {
			continue
		}
		if reason := waitForFounders(shard, survey); reason != "" {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "shard %d is waiting for %s", shard.Shard, reason)
		}
		voters := Describe(shard, survey).Replicas
		if up := len(voters) - len(survey.down(voters)); shard.Serving && up <= len(voters)/2 {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "shard %d has %d of %d replicas up, and a change needs %d; start %s, or see `ferry cluster recover` if they are lost",
				shard.Shard, up, len(voters), len(voters)/2+1, list(survey.down(voters)))
		}
		shard.Goal, short = without(shard.Goal, node), append(short, shard)
	}
	if len(p.staying()) == 0 {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is the only one that stays; join another before removing it", node)
	}
	p.fill(survey, short...)
	for _, shard := range short {
		if len(shard.Goal) == 0 || len(shard.Goal) < count && survey[node] != nil {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "removing node %q would leave shard %d with %d of its %d replicas, since no other node is up, has room and lacks one; %s",
				node, shard.Shard, len(shard.Goal), count, wayToMoreNodes)
		}
	}
	return nil
}

// Keep calls a node's removal off. The replicas that were to leave it still do.
func (p *Plan) Keep(node string) { p.Layout.Draining = without(p.Layout.Draining, node) }

// Short lists the shards that are to have too few replicas, while there are nodes for more.
func (p *Plan) Short() (shards []*statepb.ShardPlacement) {
	for _, shard := range p.Shards {
		if len(shard.Goal) < p.Replicas() && len(without(p.staying(), shard.Goal...)) > 0 {
			shards = append(shards, shard)
		}
	}
	return shards
}

// TopUp plans the replicas that the Short shards lack, as far as nodes can take them.
func (p *Plan) TopUp(survey Survey) { p.fill(survey, p.Short()...) }

// Found names a new shard's founders, once each node of its goal has an empty replica.
func (p *Plan) Found(survey Survey) {
	for _, shard := range p.Unfounded() {
		var founders []*apipb.Member
		for _, node := range shard.Goal {
			if replica := survey.Replica(node, shard.Shard); replica.GetWaiting() {
				founders = append(founders, replica.Member)
			}
		}
		if len(founders) == len(shard.Goal) {
			shard.Founders = founders
		}
	}
}

// Unfounded lists the new shards that have no founders yet.
func (p *Plan) Unfounded() []*statepb.ShardPlacement {
	return slices.DeleteFunc(slices.Clone(p.Shards), func(shard *statepb.ShardPlacement) bool { return shard.Serving || len(shard.Founders) > 0 })
}

// fill adds nodes to the goals of some shards, up to the wanted number, and moves nothing else.
func (p *Plan) fill(survey Survey, shards ...*statepb.ShardPlacement) {
	nodes := p.staying()
	load := make([]int, len(nodes))
	for i, node := range nodes {
		for _, shard := range p.Shards {
			if slices.Contains(shard.Goal, node) {
				load[i]++
			}
		}
	}
	var demands []demand
	for _, shard := range shards {
		costs := p.costs(shard, nodes, survey)
		for i, node := range nodes {
			if slices.Contains(shard.Goal, node) {
				costs[i] = forbidden
			}
		}
		demands = append(demands, demand{max(0, p.Replicas()-len(shard.Goal)), costs})
	}
	for i, seats := range assign(demands, load) {
		shards[i].Goal = with(shards[i].Goal, namesOf(nodes, seats)...)
	}
}

// costs says what it takes for each node to have a replica of a shard.
func (p *Plan) costs(shard *statepb.ShardPlacement, nodes []string, survey Survey) []int64 {
	size, copying := survey.size(shard.Shard), copyCost
	for _, other := range p.Shards {
		if survey.size(other.Shard) < size {
			copying += sizeCost
		}
	}
	costs := make([]int64, len(nodes))
	for i, node := range nodes {
		if !canTake(shard, node, size, survey) {
			costs[i] = forbidden
			continue
		}
		if !slices.Contains(shard.Replicas, node) {
			costs[i] = copying
		}
		// Of equal plans, take the one that is under way, and then the one that spares a hand-over.
		if !slices.Contains(shard.Goal, node) {
			costs[i] += 2
		}
		if !survey.Replica(node, shard.Shard).GetLeading() {
			costs[i]++
		}
	}
	return costs
}

func canTake(shard *statepb.ShardPlacement, node string, size uint64, survey Survey) bool {
	return survey[node] != nil && (survey[node].Room > size || slices.Contains(shard.Replicas, node))
}
