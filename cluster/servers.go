package cluster

import "github.com/hashicorp/raft"

// servers is a Raft configuration.
type servers []raft.Server

func (s servers) find(id string) (raft.Server, bool) {
	for _, server := range s {
		if string(server.ID) == id {
			return server, true
		}
	}
	return raft.Server{}, false
}

func (s servers) where(keep func(raft.Server) bool) servers {
	var kept servers
	for _, server := range s {
		if keep(server) {
			kept = append(kept, server)
		}
	}
	return kept
}

func (s servers) voters() servers {
	return s.where(func(server raft.Server) bool { return server.Suffrage == raft.Voter })
}

func (s servers) without(id string) servers {
	return s.where(func(server raft.Server) bool { return string(server.ID) != id })
}
