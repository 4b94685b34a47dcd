package placement

import "math"

// Each cost outweighs any sum of those below it.
const (
	loadCost int64 = 1 << 42 // for each seat that a node has already
	copyCost int64 = 1 << 30 // for a replica that must be copied
	sizeCost int64 = 1 << 12 // for each smaller shard, so that small ones are copied first
	// forbidden is the cost of a seat that a node cannot take.
	forbidden int64 = math.MaxInt64
)

// demand is some seats for one shard, each on another node. cost has an entry for each node.
type demand struct {
	seats int
	cost  []int64
}

// assign seats the demands so that the nodes' loads are as even as they can be, and of those ways
// takes the cheapest. load is what each node has already. A demand gets fewer seats only if too few
// nodes can take one. It is a minimum-cost flow, by successive shortest paths.
func assign(demands []demand, load []int) (seated [][]bool) {
	for range demands {
		seated = append(seated, make([]bool, len(load)))
	}
	for d := range demands {
		for range demands[d].seats {
			addSeat(demands, seated, load, d)
		}
	}
	return seated
}

// addSeat finds the cheapest chain: the first demand takes a seat on a node, another moves from
// that node to the next, and so on. Only the last node's load grows.
func addSeat(demands []demand, seated [][]bool, load []int, first int) {
	type arrival struct {
		cost         int64
		demand, from int
	}
	best := make([]arrival, len(load))
	for node := range best {
		if best[node] = (arrival{demands[first].cost[node], first, -1}); seated[first][node] {
			best[node].cost = forbidden
		}
	}
	for improved := true; improved; {
		improved = false
		for d, demand := range demands {
			for from, sits := range seated[d] {
				if !sits || best[from].cost == forbidden {
					continue
				}
				for to, cost := range demand.cost {
					if seated[d][to] || cost == forbidden {
						continue
					}
					if cost += best[from].cost - demand.cost[from]; cost < best[to].cost {
						best[to], improved = arrival{cost, d, from}, true
					}
				}
			}
		}
	}
	last, least := -1, forbidden
	for node, arrival := range best {
		if cost := arrival.cost + loadCost*int64(load[node]); arrival.cost != forbidden && cost < least {
			last, least = node, cost
		}
	}
	if last >= 0 {
		load[last]++
	}
	for node := last; node >= 0; node = best[node].from {
		step := best[node]
		if seated[step.demand][node] = true; step.from >= 0 {
			seated[step.demand][step.from] = false
		}
	}
}

// namesOf lists the nodes on which a demand was seated.
func namesOf(nodes []string, seats []bool) (names []string) {
	for i, sits := range seats {
		if sits {
			names = append(names, nodes[i])
		}
	}
	return names
}
