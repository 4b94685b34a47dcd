// Package forming decides what an empty node with a join list does: found a cluster, enter
// one, or wait. It is pure. The host surveys the listed nodes, calls Decide, publishes the step's
// view, takes the step, and only then begins the next round.
//
// A node's id is made with its data folder, so a wiped node is another node. A node's view is the
// ids that it found behind its list in its last round, if all of them were empty. A cluster is
// founded only when every listed node is empty and has the same view, and only by the lowest id
// in that view. The others copy the cluster's id and founders from any node that has them.
//
// That all are empty is not enough, since the answer of a founder that has been wiped since may
// still be on its way to one of them. But rounds do not overlap, so a node whose view has the
// founder's successor will never hear from the founder again.
//
// Every founder votes in the first configuration. So nothing is acknowledged before a majority
// of them has it, and the cluster survives the wipe of a minority at any moment.
package forming

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Answer is what the node at a listed address said, or why it said nothing.
type Answer struct {
	Address string
	*peerpb.SurveyResponse
	Err error
}

// Round is what a node has learnt in one survey.
type Round struct {
	Self *apipb.Member
	// Answers has one for each listed address, the node's own included.
	Answers []Answer
	// CalledBy is a cluster that has lately called this node's peer address, or empty.
	CalledBy string
}

// Action is the kind of a Step.
type Action int

const (
	// Wait does nothing, for a Reason.
	Wait Action = iota
	// Found starts a new cluster of the Founders.
	Found
	// Follow enters the cluster that another of the Founders has started.
	Follow
	// Ask has a cluster admit the node, through any of Members.
	Ask
)

// Step is what a node does after a round.
type Step struct {
	Action Action
	// View is what the node answers surveys with, until its next round has ended.
	View []string
	// Reason completes the sentence "the node waits for ...".
	Reason    string
	ClusterID string
	Founders  []*apipb.Member
	Members   []*apipb.Member
	// Listed says that the node is in its own list. If not, it may grow the cluster only to
	// MostNodes, unless that is zero.
	Listed    bool
	MostNodes int
	// Found is the ids of the listed nodes that are empty or in that cluster.
	Found []string
}

// Decide returns the step that follows a round.
func Decide(round Round) Step {
	if clusters := round.clusters(); len(clusters) > 0 {
		return round.enter(clusters)
	}
	if reason := round.obstacle(); reason != "" {
		return Step{Reason: reason}
	}
	var step Step
	for _, answer := range round.Answers {
		step.Founders = append(step.Founders, answer.Member)
	}
	slices.SortFunc(step.Founders, func(a, b *apipb.Member) int { return strings.Compare(a.Id, b.Id) })
	for _, founder := range step.Founders {
		step.View = append(step.View, founder.Id)
	}
	if step.Reason = round.dissent(step.View); step.Reason != "" {
		return step
	}
	if first := step.Founders[0]; first.Id != round.Self.Id {
		step.Reason = fmt.Sprintf("node %q to start the cluster", first.Name)
		return step
	}
	step.Action = Found
	return step
}

// obstacle says what keeps a node that found no cluster from having a view.
func (r Round) obstacle() string {
	var silent []string
	for _, answer := range r.Answers {
		if answer.Err != nil {
			silent = append(silent, fmt.Sprintf("%s (%v)", answer.Address, answer.Err))
		}
	}
	if len(silent) > 0 {
		return "an answer from " + strings.Join(silent, " and from ")
	}
	for i, answer := range r.Answers {
		for _, earlier := range r.Answers[:i] {
			// A name may still resolve to an address that another node has taken, so this can pass.
			if answer.Member.Id == earlier.Member.Id {
				return fmt.Sprintf("%s and %s to be two nodes; both are %q, so list it once", earlier.Address, answer.Address, answer.Member.Name)
			}
			if answer.Member.Name == earlier.Member.Name {
				return fmt.Sprintf("%s and %s to have two names; both are named %q, so start one on an empty folder with another --name",
					earlier.Address, answer.Address, answer.Member.Name)
			}
		}
	}
	if !r.listed() {
		return "the nodes of --join to form their cluster; it is not one of them, so it joins afterwards"
	}
	if r.CalledBy != "" {
		return fmt.Sprintf("cluster %s to stop calling it, or to be found; a node of that cluster is running, so add it to --join, or stop it", r.CalledBy)
	}
	return ""
}

// dissent names a listed node that does not have this view. The list is not compared as text,
// since two spellings of it are as good as one.
func (r Round) dissent(view []string) (reason string) {
	for _, answer := range r.Answers {
		switch {
		case slices.Equal(answer.View, view):
		case len(answer.Join) == 0:
			return fmt.Sprintf("%s, which runs without --join; give it the same list, or run `ferry cluster init` on it", answer.Address)
		case !within(answer.Join, r.list()) || !within(r.list(), answer.Join):
			return fmt.Sprintf("%s to have the same --join; it has %s, and this node %s", answer.Address, commas(answer.Join), commas(r.list()))
		case reason == "" || answer.Member.Id != r.Self.Id:
			reason = fmt.Sprintf("%s to find the same empty nodes; if this lasts, see what that node waits for", answer.Address)
		}
	}
	return reason
}

func (r Round) list() (addresses []string) {
	for _, answer := range r.Answers {
		addresses = append(addresses, answer.Address)
	}
	return addresses
}

// listed also goes by the advertised address, which may not resolve yet.
func (r Round) listed() bool {
	return slices.ContainsFunc(r.Answers, func(answer Answer) bool {
		return answer.GetMember().GetId() == r.Self.Id || answer.Address == r.Self.Address
	})
}

func within(some, all []string) bool {
	return !slices.ContainsFunc(some, func(address string) bool { return !slices.Contains(all, address) })
}

func commas(addresses []string) string { return strings.Join(addresses, ",") }
