package fsm

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestEncodeSendGivesTheCommandThatEncodeWould(t *testing.T) {
	produce := &statepb.Produce{Topic: "t", Producer: "p", Token: 1, After: 2, Revision: 3}
	if fields := produce.ProtoReflect().Descriptor().Fields().Len(); fields != 6 {
		t.Fatalf("Produce has %d fields, and EncodeSend knows 6", fields)
	}
	var messages []*apipb.Message
	// Each nested length passes from one byte to two, and the last from two to three.
	for size := range 200 {
		produce.Messages = append(produce.Messages, &statepb.Produced{Id: "id", Fingerprint: uint64(size), Queue: new(uint32(size))})
		messages = append(messages, &apipb.Message{Body: make([]byte, size+size/199<<14), Tag: "tag"})
	}
	encoded, err := EncodeSend(produce, messages)
	if err != nil {
		t.Fatal(err)
	}
	for i, message := range messages {
		if produce.Messages[i].Message, err = message.MarshalVT(); err != nil {
			t.Fatal(err)
		}
	}
	got, err := decodeCommand(encoded)
	if want := (&statepb.Command{Kind: &statepb.Command_Produce{Produce: produce}}); err != nil || !proto.Equal(got, want) {
		t.Fatalf("%d bytes decode to another command than one of %d bytes: %v", len(encoded), want.SizeVT(), err)
	}
}

func TestOnlyProducesAndAcksShareTheirEntry(t *testing.T) {
	fields := (&statepb.Command{}).ProtoReflect().Descriptor().Fields()
	if produce, ack := fields.ByNumber(produceField).Name(), fields.ByNumber(ackField).Name(); produce != "produce" || ack != "ack" {
		t.Fatalf("the fields are %s and %s", produce, ack)
	}
}
