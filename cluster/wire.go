package cluster

import (
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// encodePeer includes the id because Raft remembers a vote by these bytes, and an
// address can pass from one node to another.
func encodePeer(id, address string) []byte { return []byte(id + "@" + address) }

func decodePeer(encoded []byte) raft.ServerAddress {
	_, address, _ := strings.Cut(string(encoded), "@")
	return raft.ServerAddress(address)
}

func header(from *peerpb.Sender) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: 3, ID: []byte(from.GetId()), Addr: encodePeer(from.GetId(), from.GetPeerAddress())}
}

func malformed(format string, args ...any) error {
	return fault.New(apipb.Code_BAD_REQUEST, "malformed peer call: %s", fmt.Sprintf(format, args...))
}

func checkSender(from *peerpb.Sender, selfID string) error {
	if !datadir.IsID(from.GetId()) || from.GetId() == selfID || from.GetPeerAddress() == "" {
		return malformed("its sender is %s at %s", fault.Quote(from.GetId()), fault.Quote(from.GetPeerAddress()))
	}
	return nil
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

// decodeEntries refuses all that would stop the node once it was in the log.
func decodeEntries(request *peerpb.AppendRequest) ([]*raft.Log, error) {
	entries := make([]*raft.Log, len(request.Entries))
	index, term := request.PreviousIndex, request.PreviousTerm
	for i, encoded := range request.Entries {
		entry := &raft.Log{
			Index: encoded.Index, Term: encoded.Term, Type: raft.LogType(encoded.Type), Data: encoded.Data,
			Extensions: encoded.Seal, AppendedAt: time.UnixMilli(encoded.AppendedMs).UTC(),
		}
		if entry.Index != index+1 || entry.Term < term || entry.Term > request.Term {
			return nil, malformed("entry %d of term %d follows entry %d of term %d, in term %d", entry.Index, entry.Term, index, term, request.Term)
		}
		if err := checkEntry(entry); err != nil {
			return nil, malformed("entry %d: %v", entry.Index, err)
		}
		entries[i], index, term = entry, entry.Index, entry.Term
	}
	return entries, nil
}

func checkEntry(entry *raft.Log) error {
	if err := raftstore.CheckSeal(entry); err != nil {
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
		return nil, malformed("a snapshot of entry %d of term %d, in term %d", encoded.GetIndex(), encoded.GetTerm(), request.Term)
	}
	configuration, err := raftstore.DecodeConfiguration(encoded.Configuration)
	if err != nil {
		return nil, malformed("the snapshot's members: %v", err)
	}
	return &raftstore.Snapshot{
		Index: encoded.Index, Term: encoded.Term, Manifest: encoded.Manifest,
		Configuration: configuration, ConfigurationIndex: encoded.ConfigurationIndex,
	}, nil
}
