package peer

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestTheAppendCodecSendsEveryField(t *testing.T) {
	entry := &peerpb.Entry{Index: 1, Term: 2, Type: 3, Data: make([]byte, 300), Seal: []byte("seal"), AppendedMs: 4}
	request := &peerpb.AppendRequest{
		Route: &peerpb.Route{NodeId: "b"}, Leader: &peerpb.Sender{Id: "a"}, Term: 5, PreviousIndex: 6, PreviousTerm: 7,
		Entries: []*peerpb.Entry{entry, {Index: 2}, {Data: []byte("last")}}, CommitIndex: 8, PreviousFingerprint: 9, History: &peerpb.History{CommittedIndex: 10},
	}
	for _, message := range []protoreflect.Message{entry.ProtoReflect(), request.ProtoReflect()} {
		for fields, i := message.Descriptor().Fields(), 0; i < fields.Len(); i++ {
			if !message.Has(fields.Get(i)) {
				t.Errorf("%s is new: add it here, and to appendCodec", fields.Get(i).FullName())
			}
		}
	}
	parts, err := appendCodec{}.Marshal(request)
	if err != nil {
		t.Fatal(err)
	}
	got := new(peerpb.AppendRequest)
	if err := got.UnmarshalVT(parts.Materialize()); err != nil || !proto.Equal(got, request) {
		t.Fatalf("got %v, %v", got, err)
	}
}
