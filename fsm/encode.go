package fsm

import (
	"slices"

	"github.com/planetscale/vtprotobuf/protohelpers"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// These are Command.produce, Command.ack, Produce.messages and Produced.message in command.proto.
const (
	produceField  = 4
	ackField      = 7
	messagesField = 2
	messageField  = 7
)

// Encode returns a command as the log holds it. Its result is a *statepb.Result, which the
// caller must not change.
func Encode(command *statepb.Command) ([]byte, error) {
	if command.GetKind() == nil {
		// Applying it would stop every replica, as an unknown command must.
		return nil, refusal.EmptyCommand()
	}
	return command.MarshalVT()
}

// EncodeSend is Encode for a produce whose i-th Produced lacks its message, which is messages[i].
// Encoding them in place spares each body an allocation and a copy.
func EncodeSend(produce *statepb.Produce, messages []*apipb.Message) ([]byte, error) {
	rest := statepb.Produce{Topic: produce.Topic, Producer: produce.Producer, Token: produce.Token, After: produce.After, Revision: produce.Revision}
	size := rest.SizeVT()
	for i, produced := range produce.Messages {
		size += fieldBytes(messagesField, produced.SizeVT()+fieldBytes(messageField, messages[i].SizeVT()))
	}
	out := backwardEncoder{free: make([]byte, fieldBytes(produceField, size))}
	encoded := out.free
	for i, produced := range slices.Backward(produce.Messages) {
		end := len(out.free)
		out.wrote(messages[i].MarshalToSizedBufferVT(out.free))
		out.beginField(messageField, end)
		out.wrote(produced.MarshalToSizedBufferVT(out.free))
		out.beginField(messagesField, end)
	}
	out.wrote(rest.MarshalToSizedBufferVT(out.free))
	out.beginField(produceField, len(encoded))
	return encoded, out.err
}

func fieldBytes(field protowire.Number, length int) int {
	return protowire.SizeTag(field) + protowire.SizeBytes(length)
}

// backwardEncoder fills a buffer from its end, as the generated code does.
type backwardEncoder struct {
	free []byte
	err  error
}

func (e *backwardEncoder) wrote(bytes int, err error) {
	if e.free = e.free[:len(e.free)-bytes]; err != nil {
		e.err = err
	}
}

// beginField makes a field of all that has been written before an offset.
func (e *backwardEncoder) beginField(field protowire.Number, end int) {
	start := protohelpers.EncodeVarint(e.free, len(e.free), uint64(end-len(e.free)))
	e.free = e.free[:protohelpers.EncodeVarint(e.free, start, protowire.EncodeTag(field, protowire.BytesType))]
}

// decodeCommand lets a produce share the entry's memory, which saves copying its bodies, and
// an ack has only numbers. The other commands are small and are copied, since the state keeps
// parts of them.
func decodeCommand(data []byte) (*statepb.Command, error) {
	command := &statepb.Command{}
	// Neither has a request id or a term, which would come before its kind.
	if first, _, _ := protowire.ConsumeTag(data); first == produceField || first == ackField {
		return command, command.UnmarshalVTUnsafe(data)
	}
	return command, command.UnmarshalVT(data)
}
