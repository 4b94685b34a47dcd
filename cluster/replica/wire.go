package replica

import (
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const protocolVersion = 3

// encodePeer gives the address that Raft stores. It includes the id because Raft remembers a
// vote by these bytes, and wants addresses unique, while an address can pass from one node to another.
func encodePeer(id, address string) []byte { return []byte(id + "@" + address) }

func decodePeer(encoded string) (address string) {
	_, address, _ = strings.Cut(encoded, "@")
	return address
}

func serverAt(id raft.ServerID, address raft.ServerAddress) member.Server {
	return member.Server{ID: string(id), Address: decodePeer(string(address))}
}

func serversOf(configuration raft.Configuration) member.Servers {
	servers := make(member.Servers, len(configuration.Servers))
	for i, server := range configuration.Servers {
		servers[i] = serverAt(server.ID, server.Address)
		servers[i].Voter = server.Suffrage == raft.Voter
	}
	return servers
}

func header(from *peerpb.Sender) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: protocolVersion, ID: []byte(from.GetId()), Addr: encodePeer(from.GetId(), from.GetPeerAddress())}
}

func encodeEntries(entries []*raft.Log) []*peerpb.Entry {
	encoded := make([]*peerpb.Entry, len(entries))
	for i, entry := range entries {
		encoded[i] = &peerpb.Entry{
			Index: entry.Index, Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data,
			Seal: entry.Extensions, AppendedMs: entry.AppendedAt.UnixMilli(),
		}
	}
	return encoded
}

// decodeEntries refuses any entry that would stop the node once it was in the log.
func decodeEntries(request *peerpb.AppendRequest) ([]*raft.Log, error) {
	entries := make([]*raft.Log, len(request.Entries))
	index, term := request.PreviousIndex, request.PreviousTerm
	for i, encoded := range request.Entries {
		entry := &raft.Log{
			Index: encoded.Index, Term: encoded.Term, Type: raft.LogType(encoded.Type), Data: encoded.Data,
			Extensions: encoded.Seal, AppendedAt: time.UnixMilli(encoded.AppendedMs).UTC(),
		}
		if entry.Index != index+1 || entry.Term < term || entry.Term > request.Term {
			return nil, rpc.Malformed("entry %d of term %d follows entry %d of term %d, in term %d", entry.Index, entry.Term, index, term, request.Term)
		}
		if err := checkEntry(entry); err != nil {
			return nil, rpc.Malformed("entry %d: %v", entry.Index, err)
		}
		entries[i], index, term = entry, entry.Index, entry.Term
	}
	return entries, nil
}

func checkEntry(entry *raft.Log) error {
	if err := raftstore.VerifyChecksum(entry); err != nil {
		return err
	}
	switch entry.Type {
	case raft.LogCommand, raft.LogNoop:
		return nil
	case raft.LogConfiguration:
		_, err := raftstore.DecodeConfiguration(entry.Data)
		return err
	default:
		return fmt.Errorf("unknown type %d", entry.Type)
	}
}

func encodeSnapshot(snapshot *raftstore.Snapshot) *peerpb.Snapshot {
	return &peerpb.Snapshot{
		Index: snapshot.Index, Term: snapshot.Term, Manifest: snapshot.Manifest,
		Configuration: raft.EncodeConfiguration(snapshot.Configuration), ConfigurationIndex: snapshot.ConfigurationIndex,
	}
}

func decodeSnapshot(request *peerpb.InstallRequest) (*raftstore.Snapshot, error) {
	encoded := request.GetSnapshot()
	if encoded.GetIndex() == 0 || encoded.Term == 0 || encoded.Term > request.Term || encoded.ConfigurationIndex > encoded.Index {
		return nil, rpc.Malformed("a snapshot of entry %d of term %d, in term %d", encoded.GetIndex(), encoded.GetTerm(), request.Term)
	}
	configuration, err := raftstore.DecodeConfiguration(encoded.Configuration)
	if err != nil {
		return nil, rpc.Malformed("the snapshot's members: %v", err)
	}
	return &raftstore.Snapshot{
		Index: encoded.Index, Term: encoded.Term, Manifest: encoded.Manifest,
		Configuration: configuration, ConfigurationIndex: encoded.ConfigurationIndex,
	}, nil
}
