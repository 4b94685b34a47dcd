package nodecheck

import (
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Status is the output of `ferry cluster status`.
type Status struct {
	Leader string   `json:"leader"`
	Term   uint64   `json:"term"`
	Nodes  []Member `json:"nodes"`
}

// Member is one node's row in a Status.
type Member struct {
	Name        string `json:"name"`
	PeerAddress string `json:"peer_address"`
	Role        string `json:"role"`
}

// Member returns the named node's row, or nil.
func (s Status) Member(name string) *Member {
	for i := range s.Nodes {
		if s.Nodes[i].Name == name {
			return &s.Nodes[i]
		}
	}
	return nil
}

// Votes reports whether the named node is up and a voter.
func (s Status) Votes(name string) bool {
	member := s.Member(name)
	return member != nil && (member.Role == "leader" || member.Role == "follower")
}

// Voters lists the nodes for which Votes holds.
func (s Status) Voters() (names []string) {
	for _, member := range s.Nodes {
		if s.Votes(member.Name) {
			names = append(names, member.Name)
		}
	}
	return names
}

// Up reports whether the named node is up and a member, with a vote or without.
func (s Status) Up(name string) bool {
	member := s.Member(name)
	return s.Votes(name) || member != nil && member.Role == "learner"
}

// Healthy returns nil if there is a leader, the members are exactly the named nodes, all are up, and the right
// number vote.
func Healthy(status Status, names []string, voters int) error {
	if status.Leader == "" {
		return errors.New("there is no leader")
	}
	for _, name := range names {
		if !status.Up(name) {
			return fmt.Errorf("%s is not up: %+v", name, status.Nodes)
		}
	}
	if count := len(status.Voters()); count != voters {
		return fmt.Errorf("%d nodes vote, not %d: %+v", count, voters, status.Nodes)
	}
	if len(status.Nodes) != len(names) {
		return fmt.Errorf("there are %d members, not %d: %+v", len(status.Nodes), len(names), status.Nodes)
	}
	return nil
}

// Observation is one sample of who leads, in a cluster where one node, the suspect, has lost data.
type Observation struct {
	At time.Time
	// Leader is empty if none was seen.
	Leader string
	// VoteNeeded means that the other running nodes were short of a quorum without the suspect.
	VoteNeeded bool
	// Repaired means that the suspect had finished its repair. It is read after Leader.
	Repaired bool
}

// NoVoteBeforeRepair fails if the suspect led or voted before it was repaired.
func NoVoteBeforeRepair(suspect, loss string, observations []Observation) []history.Anomaly {
	for _, seen := range observations {
		at := seen.At.UTC().Format("15:04:05.000")
		switch {
		case seen.Repaired || seen.Leader == "":
		case seen.Leader == suspect:
			return Failed("no-vote-before-repair", "%s led at %s, unrepaired after: %s", suspect, at, loss)
		case seen.VoteNeeded:
			return Failed("no-vote-before-repair", "%s led at %s, which took the vote of %s, unrepaired after: %s", seen.Leader, at, suspect, loss)
		}
	}
	return nil
}
