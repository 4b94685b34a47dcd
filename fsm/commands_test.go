package fsm

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestEveryCommandHasALevel(t *testing.T) {
	// The last field number of Command that each released level had.
	lastOf := []protoreflect.FieldNumber{1: 34, 2: 35}
	kinds := (&statepb.Command{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		kind, command := kinds.Get(i), &statepb.Command{}
		command.ProtoReflect().Mutable(kind)
		level, least := LevelOf(command), uint32(1)
		for int(least) < len(lastOf) && kind.Number() > lastOf[least] {
			least++
		}
		if released := int(least) < len(lastOf); level < least || level > FeatureLevel || released && level != least {
			t.Errorf("LevelOf gives %d for %s, which needs level %d; list it there", level, kind.Name(), least)
		}
	}
}

func TestAnUnlistedCommandHasNoLevel(t *testing.T) {
	if level := LevelOf(&statepb.Command{}); level <= FeatureLevel {
		t.Fatalf("a command that LevelOf does not list has level %d", level)
	}
}

func TestEveryCommandHasARow(t *testing.T) {
	kinds := (&statepb.Command{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		command := &statepb.Command{}
		command.ProtoReflect().Mutable(kinds.Get(i))
		if row := rowOf(command); row == nil || row.level == nil || row.class == nil || row.apply == nil {
			t.Errorf("%s needs a full row in commands.go", kinds.Get(i).Name())
		}
	}
}

func TestOnlyCommandsThatStoreMessagesHaveAClass(t *testing.T) {
	want := map[protoreflect.Name]Class{"produce": ClassSend, "dead_letter": ClassCopy, "reject": ClassCopy, "skip": ClassCopy}
	kinds := (&statepb.Command{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		kind, command := kinds.Get(i), &statepb.Command{}
		command.ProtoReflect().Mutable(kind)
		if got := ClassOf(command); got != want[kind.Name()] {
			t.Errorf("%s has class %d, want %d", kind.Name(), got, want[kind.Name()])
		}
	}
	for _, command := range []*statepb.Command{
		{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: &statepb.TakeDeadLetters{Redrive: true}}},
		{Kind: &statepb.Command_EndTransaction{EndTransaction: &statepb.EndTransaction{Commit: true}}},
	} {
		if got := ClassOf(command); got != ClassCopy {
			t.Errorf("%v has class %d, and copies messages", command, got)
		}
	}
}
