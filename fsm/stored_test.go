package fsm

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Replicated state holds no text of this program's own, since a later version may reword it.

var sentence = regexp.MustCompile(` [a-z]{2,} [a-z]{2,} `)

// wantNoSentenceStored fails if the KV store has words that no command brought.
func (r *rig) wantNoSentenceStored() {
	r.t.Helper()
	r.state.Flush()
	r.state.KV.Scan(kv.Key{0}, kv.Key{0xff}, func(key kv.Key, value []byte) bool {
		for _, words := range sentence.FindAll(slices.Concat(key, value), -1) {
			if !slices.ContainsFunc(r.entries, func(entry proposal.Entry) bool { return bytes.Contains(entry.Data, words) }) {
				r.t.Errorf("table %q holds the words %q; store a code", key[0], words)
			}
		}
		return true
	})
}

// givenText is each string that is stored at level 3. All are copied from a command.
const givenText = `
	Topic.name Group.name GroupConfig.lite_parent Filter.sql Filter.tags LeaseState.holder
	Record.id Record.lite_topic Origin.topic Transaction.message_id Transaction.producer
	Eviction.client_id Eviction.lite_topic Letter.message_id
	BroadcastClient.client_id BroadcastClient.user Origin.client_id Event.consumer
	Schedule.name Timing.cron Timing.zone
	Member.id Member.name Member.address Member.peer_address Member.version
	ShardPlacement.replicas ShardPlacement.goal ShardPlacement.voters ShardPlacement.token
	ShardPlacement.moved_from ShardPlacement.moved_to Layout.draining
	Tombstone.name Sharding.filled_schedule
	User.name User.secret User.previous_secret Grant.topics Grant.groups
`

func TestOnlyTextThatACommandGaveIsStored(t *testing.T) {
	r := newRig(t, 1024)
	r.do(upgrade())
	stored, types := map[string]bool{}, statepb.File_ferry_state_v1_state_proto.Messages()
	for i := range types.Len() {
		// A manifest is local to its replica.
		if name := types.Get(i).Name(); name != "Manifest" {
			noteText(types.Get(i), stored)
		}
	}
	everything := &statepb.Result{}
	setText(everything.ProtoReflect())
	noteSetText(cachedForm(everything, 3).ProtoReflect(), stored)

	for _, name := range strings.Fields(givenText) {
		if !stored[name] {
			t.Errorf("%s is no longer stored", name)
		}
		delete(stored, name)
	}
	for name := range stored {
		t.Errorf("%s is stored text; make it a code, or list it in givenText if apply only copies it from a command", name)
	}
}

func shortName(field protoreflect.FieldDescriptor) string {
	return string(field.Parent().Name() + "." + field.Name())
}

// noteText notes the strings that a type can hold, except those of a cached result.
func noteText(message protoreflect.MessageDescriptor, names map[string]bool) {
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); field.Kind() == protoreflect.StringKind {
			names[shortName(field)] = true
		} else if field.Message() != nil && shortName(field) != "Memo.result" {
			noteText(field.Message(), names)
		}
	}
}

func noteSetText(message protoreflect.Message, names map[string]bool) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Kind() == protoreflect.StringKind:
			names[shortName(field)] = true
		case field.Message() != nil && field.IsList():
			noteSetText(value.List().Get(0).Message(), names)
		case field.Message() != nil:
			noteSetText(value.Message(), names)
		}
		return true
	})
}

// setText sets every string in a message, however deep.
func setText(message protoreflect.Message) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		switch field, text := fields.Get(i), protoreflect.ValueOfString("text"); {
		case field.Message() != nil && field.IsList():
			setText(message.Mutable(field).List().AppendMutable().Message())
		case field.Message() != nil:
			setText(message.Mutable(field).Message())
		case field.Kind() != protoreflect.StringKind:
		case field.IsList():
			message.Mutable(field).List().Append(text)
		default:
			message.Set(field, text)
		}
	}
}
