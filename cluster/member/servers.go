package member

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Server is a member as Raft's configuration lists it.
type Server struct {
	ID string
	// Address is the peer address that the member had when it joined. It is never updated,
	// because hashicorp/raft changes one without the lock that its readers need.
	Address string
	// Voter is false for a learner.
	Voter bool
}

// Learner returns the server of a member that has no vote yet.
func Learner(record *apipb.Member) Server { return Server{ID: record.Id, Address: record.PeerAddress} }

// Servers is a Raft configuration. Its methods return copies.
type Servers []Server

// Find returns the server with an id.
func (s Servers) Find(id string) (Server, bool) {
	if at := slices.IndexFunc(s, func(server Server) bool { return server.ID == id }); at >= 0 {
		return s[at], true
	}
	return Server{}, false
}

// Has reports whether a server has this id.
func (s Servers) Has(id string) bool {
	_, found := s.Find(id)
	return found
}

// Where returns the servers that keep accepts.
func (s Servers) Where(keep func(Server) bool) Servers {
	return slices.DeleteFunc(slices.Clone(s), func(server Server) bool { return !keep(server) })
}

// Voters leaves out the learners.
func (s Servers) Voters() Servers { return s.Where(func(server Server) bool { return server.Voter }) }

// Without leaves out one id.
func (s Servers) Without(id string) Servers {
	return s.Where(func(server Server) bool { return server.ID != id })
}

// IDs keeps the servers' order.
func (s Servers) IDs() []string {
	ids := make([]string, len(s))
	for i, server := range s {
		ids[i] = server.ID
	}
	return ids
}
