package lookup

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// storedCopy builds a search hit. These cases are not scripts, because a script cannot choose
// which copies retention has deleted, or where a page ends.
func storedCopy(id, topic, redrivenTo string, statuses ...*apipb.Fate) *apipb.Found {
	return &apipb.Found{Delivery: &apipb.Delivery{Topic: topic, Message: &apipb.Message{Id: id}}, RedrivenTo: redrivenTo, Fates: statuses}
}

func TestCopiesMergeIntoOneMessage(t *testing.T) {
	const dead, acked, ready = apipb.GroupState_GROUP_STATE_DEAD_LETTERED, apipb.GroupState_GROUP_STATE_ACKED, apipb.GroupState_GROUP_STATE_READY
	status := func(group string, state apipb.GroupState) *apipb.Fate { return &apipb.Fate{Group: group, State: state} }
	original := storedCopy("m", "t", "", status("a", dead), status("b", dead), status("c", acked))
	firstForA, secondForA := storedCopy("m", "t", "a", status("a", dead)), storedCopy("m", "t", "a", status("a", acked))
	forB := storedCopy("m", "t", "b", status("b", ready))
	letter := storedCopy("m", "%DLQ%b", "", status("reader", ready))
	letter.Delivery.Origin = &apipb.Origin{Topic: "t"}
	for want, all := range map[string]Copies{
		"t a=acked,b=dead_lettered,c=acked,reader=ready": {letter, secondForA, firstForA, original},
		"t a=acked,b=ready,reader=ready":                 {letter, forB, secondForA, firstForA},
		"%DLQ%b reader=ready":                            {letter},
	} {
		view := all.View()
		if got := view.Topic + " " + view.Cells()[4].(string); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAPageIsSplitByMessage(t *testing.T) {
	numbered := func(number uint32, id string) *apipb.Found {
		found := storedCopy(id, "t", "")
		found.Message = number
		return found
	}
	for name, page := range map[string][]*apipb.Found{
		"numbered":              {numbered(1, "a"), numbered(1, "a"), numbered(2, "a")},
		"from the last release": {numbered(0, "a"), numbered(0, "b"), numbered(0, "a")},
	} {
		if messages := Split(page); len(messages) != 2 || len(messages[0]) != 2 {
			t.Errorf("%s: got %v", name, messages)
		}
	}
}
