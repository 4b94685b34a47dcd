package forming

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// sighting is the answers of one cluster's nodes.
type sighting []Answer

func (s sighting) id() string { return s[0].ClusterId }

// evidence is how much suggests that a cluster is the one that a list means. A mistyped address,
// or a name that resolves to a reused one, may lead to a stranger.
type evidence int

const (
	// otherList: its nodes were started with a list that neither extends this one nor is part of it.
	otherList evidence = iota
	// noList: it was formed by commands.
	noList
	relatedList
	mostOfTheList
)

func (r Round) clusters() (clusters []sighting) {
	for _, answer := range r.Answers {
		if answer.GetClusterId() == "" {
			continue
		}
		if at := slices.IndexFunc(clusters, func(s sighting) bool { return s.id() == answer.ClusterId }); at >= 0 {
			clusters[at] = append(clusters[at], answer)
		} else {
			clusters = append(clusters, sighting{answer})
		}
	}
	return clusters
}

// enter chooses among the clusters that a round has found. It never founds one.
func (r Round) enter(clusters []sighting) Step {
	for _, answer := range r.Answers {
		if slices.ContainsFunc(answer.GetFounders(), func(founder *apipb.Member) bool { return founder.Id == r.Self.Id }) {
			return Step{Action: Follow, ClusterID: answer.ClusterId, Founders: answer.Founders}
		}
	}
	slices.SortStableFunc(clusters, func(a, b sighting) int { return cmp.Compare(r.weigh(b), r.weigh(a)) })
	best := clusters[0]
	if len(clusters) > 1 && r.weigh(clusters[1]) == r.weigh(best) {
		var each []string
		for _, cluster := range clusters {
			each = append(each, fmt.Sprintf("%s is in cluster %s", cluster[0].Address, cluster.id()))
		}
		return Step{Reason: "--join to name one cluster; " + strings.Join(each, ", and ")}
	}
	if r.weigh(best) == otherList {
		return Step{Reason: fmt.Sprintf("%s to leave cluster %s, or to have the same --join; it has %s, and this node %s; `ferry cluster join` adds this node there regardless",
			best[0].Address, best.id(), commas(best[0].Join), commas(r.list()))}
	}
	step := Step{Action: Ask, ClusterID: best.id(), Listed: r.listed()}
	for _, answer := range best {
		step.Members = append(step.Members, answer.Member)
		if most := MostNodes(len(answer.Join)); !step.Listed && len(answer.Join) > 0 {
			step.MostNodes = min(cmp.Or(step.MostNodes, most), most)
		}
	}
	for _, answer := range r.Answers {
		if answer.Err == nil && cmp.Or(answer.ClusterId, best.id()) == best.id() && !slices.Contains(step.Found, answer.Member.Id) {
			step.Found = append(step.Found, answer.Member.Id)
		}
	}
	return step
}

// MostNodes is the largest cluster of which a list has a majority. A larger one could go on
// while the listed nodes were wiped, and they would form another beside it.
func MostNodes(listed int) int { return 2*listed - 1 }

func (r Round) weigh(cluster sighting) (weight evidence) {
	if 2*len(cluster) > len(r.Answers) {
		return mostOfTheList
	}
	for _, answer := range cluster {
		if len(answer.Join) == 0 {
			weight = max(weight, noList)
		} else if within(answer.Join, r.list()) || within(r.list(), answer.Join) {
			weight = relatedList
		}
	}
	return weight
}
