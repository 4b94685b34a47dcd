package lookup

import (
	"slices"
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
	forB, elsewhere := storedCopy("m", "t", "b", status("b", ready)), storedCopy("m", "other", "c", status("c", ready))
	letter := storedCopy("m", "%DLQ%b", "", status("reader", ready))
	letter.Delivery.Origin = &apipb.Origin{Topic: "t"}
	for want, all := range map[string]Copies{
		"t a=acked,b=dead_lettered,c=acked": {letter, elsewhere, secondForA, firstForA, original},
		"t a=acked,b=ready":                 {letter, forB, secondForA, firstForA},
		"%DLQ%b reader=ready":               {letter},
	} {
		view := all.View()
		if got := view.Topic + " " + view.Cells()[3].(string); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestASearchGathersCopiesAcrossPages(t *testing.T) {
	var g Collector
	for i, page := range []struct {
		found []*apipb.Found
		want  []int // each message's number of copies
	}{
		{[]*apipb.Found{storedCopy("a", "t", "g"), storedCopy("orphan", "t", "g"), storedCopy("b", "t", "")}, []int{1}},
		{[]*apipb.Found{storedCopy("a", "t", "h"), storedCopy("a", "t", ""), storedCopy("a", "t", "")}, []int{3, 1}},
		{[]*apipb.Found{storedCopy("orphan", "t", "g")}, []int{2}},
	} {
		var got []int
		for _, all := range g.Add(page.found, i == 2) {
			got = append(got, len(all))
		}
		if !slices.Equal(got, page.want) {
			t.Errorf("page %d gave %v, want %v", i, got, page.want)
		}
	}
}
