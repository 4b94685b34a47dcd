package peer

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// These are AppendRequest.entries and Entry.data in peer.proto.
const (
	entriesField = 6
	dataField    = 4
)

var sharingEntries = grpc.ForceCodecV2(appendCodec{grpcx.Codec})

// appendCodec gives gRPC each entry's data as it is, where Codec would copy it for each
// follower. That is safe because an entry never changes.
type appendCodec struct{ encoding.CodecV2 }

func (appendCodec) Marshal(value any) (mem.BufferSlice, error) {
	request := value.(*peerpb.AppendRequest)
	head, err := (&peerpb.AppendRequest{
		Route: request.Route, Leader: request.Leader, Term: request.Term, PreviousIndex: request.PreviousIndex, PreviousTerm: request.PreviousTerm,
		CommitIndex: request.CommitIndex, PreviousFingerprint: request.PreviousFingerprint, History: request.History,
	}).MarshalVT()
	if err != nil {
		return nil, err
	}
	parts := append(make(mem.BufferSlice, 0, 1+2*len(request.Entries)), mem.SliceBuffer(head))
	for _, entry := range request.Entries {
		rest, err := (&peerpb.Entry{Index: entry.Index, Term: entry.Term, Type: entry.Type, Seal: entry.Seal, AppendedMs: entry.AppendedMs}).MarshalVT()
		if err != nil {
			return nil, err
		}
		if len(entry.Data) > 0 {
			rest = beginField(rest, dataField, len(entry.Data))
		}
		framing := append(beginField(make([]byte, 0, 64), entriesField, len(rest)+len(entry.Data)), rest...)
		parts = append(parts, mem.SliceBuffer(framing), mem.SliceBuffer(entry.Data))
	}
	return parts, nil
}

func beginField(to []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(to, field, protowire.BytesType), uint64(length))
}
