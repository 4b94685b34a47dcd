package fsm

import (
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/fsm/kv"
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
	want := map[protoreflect.Name]Class{
		"produce": ClassSend, "import": ClassSend, "trigger_schedule": ClassSend, "fire_schedules": ClassSend,
		"dead_letter": ClassCopy, "reject": ClassCopy, "skip": ClassCopy,
	}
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

// neverCached has the fields of a result that a retry does not get from the idempotency cache.
var neverCached = map[protoreflect.Name]string{
	"fault":       "a refusal is not cached",
	"stored":      "a send is deduplicated by message id",
	"acks":        "an ack is idempotent",
	"imported":    "an import is idempotent by its expected position",
	"transaction": "the end of a transaction is idempotent",
	"locked":      "a lock is idempotent",
	"unfinished":  "the command goes on under the same request id",
	"crowded":     "an empty poll goes on under the same request id",
	"revision":    "the catalog's leader adds it",
	"group":       "the leader describes it from feature level 3",
	"progress":    "the leader describes it from feature level 3",
}

// wantReplayable fails if a retry of a command would lose part of its result. The rig calls it
// for every command of every test.
func (r *rig) wantReplayable(command *statepb.Command, result *statepb.Result) {
	r.t.Helper()
	replayed := cachedForm(result, 3)
	if row := rowOf(command); row.replay != nil {
		row.replay(r.state, command, replayed)
	}
	for field := range result.ProtoReflect().Range {
		if !replayed.ProtoReflect().Has(field) && neverCached[field.Name()] == "" {
			r.t.Fatalf("a retry of %T loses Result.%s; keep it in cachedForm, or restore it in the row's replay", command.Kind, field.Name())
		}
	}
	if got, want := replayed.Topic.GetName()+"/"+replayed.User.GetName(), result.Topic.GetName()+"/"+result.User.GetName(); got != want {
		r.t.Fatalf("a retry of %T describes the topic and user %q, not %q; mend the row's replay", command.Kind, got, want)
	}
}

// wantCatalogStored fails if a command has changed a topic or a group only in memory. No state
// hash would show that, and a restart would lose the change.
func (r *rig) wantCatalogStored(command *statepb.Command) {
	r.t.Helper()
	r.guard.Lock()
	defer r.guard.Unlock()
	want := func(row kv.Key, inMemory, stored interface {
		proto.Message
		kv.Value
	}) {
		if !r.state.KV.Read(row, stored) || !proto.Equal(inMemory, stored) {
			r.t.Fatalf("after %T, memory has %v, and the KV store %v; store the change through the Catalog", command.Kind, inMemory, stored)
		}
	}
	for id, topic := range r.state.Catalog.TopicsByID {
		want(kv.TableTopics.Key().Uint(id), topic, &statepb.Topic{})
	}
	for id, group := range r.state.Catalog.GroupsByID {
		want(kv.TableGroups.Key().Uint(id), group, &statepb.Group{})
	}
}

// notInTranscripts says where else a command meets the rig, or why it need not.
var notInTranscripts = map[reflect.Type]string{
	reflect.TypeFor[*statepb.Command_Barrier]():    "it changes nothing",
	reflect.TypeFor[*statepb.Command_CountReads](): "it changes only a metric",
	reflect.TypeFor[*statepb.Command_ChangeUser](): "idempotency_test.go",
}

// wantEveryCommandApplied sees to it that a new command meets the rig's checks.
func wantEveryCommandApplied(t *testing.T, applied map[reflect.Type]int) {
	for kind := range commands {
		if applied[kind] == 0 && notInTranscripts[kind] == "" {
			t.Errorf("no transcript applies %v; add one, or name its test in notInTranscripts", kind)
		}
	}
}

func TestEveryFieldOfAResultIsCachedReplayedOrListed(t *testing.T) {
	replayed := map[protoreflect.Name]bool{"topic": true, "user": true, "settings": true, "claims": true}
	fields := (&statepb.Result{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field, result := fields.Get(i), &statepb.Result{}
		setField(result.ProtoReflect(), field)
		cached := cachedForm(result, FeatureLevel).ProtoReflect().Has(field)
		if listed := replayed[field.Name()] || neverCached[field.Name()] != ""; cached == listed {
			t.Errorf("Result.%s must be either kept by cachedForm or listed here; kept: %t", field.Name(), cached)
		}
	}
}

// setField gives a field some value other than its default.
func setField(message protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsList():
		list := message.Mutable(field).List()
		list.Append(list.NewElement())
	case field.Message() != nil:
		message.Mutable(field)
	default:
		one := reflect.New(reflect.TypeOf(field.Default().Interface())).Elem()
		switch {
		case one.CanInt():
			one.SetInt(1)
		case one.CanUint():
			one.SetUint(1)
		case one.Kind() == reflect.Bool:
			one.SetBool(true)
		default:
			one.Set(reflect.ValueOf("x").Convert(one.Type()))
		}
		message.Set(field, protoreflect.ValueOf(one.Interface()))
	}
}
