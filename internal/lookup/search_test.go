package lookup

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// keyedAdmin has the ids of each key's messages, and gives one a page.
type keyedAdmin struct {
	apipb.AdminClient
	ids map[string][]string
}

func (a keyedAdmin) FindMessages(_ context.Context, request *apipb.FindRequest, _ ...grpc.CallOption) (*apipb.FoundList, error) {
	ids, list := a.ids[request.Key], &apipb.FoundList{}
	at, _ := strconv.Atoi(request.Page)
	if at < len(ids) {
		list.Found, list.NextPage = []*apipb.Found{storedCopy(ids[at], "t", "")}, strconv.Itoa(at+1)
	}
	return list, limits.CheckKey(request.Key)
}

func TestSpacesAroundAKeyCountOnlyIfAMessageHasThem(t *testing.T) {
	admin := keyedAdmin{ids: map[string][]string{"k": {"a", "b", "c"}, " k": {"spaced"}}}
	for key, want := range map[string][]string{
		"k": {"a", "b", "c"}, "k ": {"a", "b", "c"}, "\u00a0k\r\n": {"a", "b", "c"}, " k": {"spaced"}, "other ": nil, " ": {"refused"},
	} {
		var got []string
		for request, more := (&apipb.FindRequest{Key: key}), true; more; more = request.Page != "" {
			page, err := Search(t.Context(), admin, request)
			if request.Page = page.Next; err != nil {
				got = append(got, "refused")
			}
			for _, message := range page.Messages {
				got = append(got, message.View().MessageID)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", key, got, want)
		}
	}
}

func TestADeadLetterSpeaksForACopyThatIsGone(t *testing.T) {
	const redriven, dead, deleted = apipb.GroupState_GROUP_STATE_REDRIVEN, apipb.GroupState_GROUP_STATE_DEAD_LETTERED, apipb.GroupState_GROUP_STATE_DELETED
	original := storedCopy("m", "t", "", &apipb.Fate{Group: "g", State: redriven})
	original.TopicOffset = new(uint64(0))
	letter := func(state apipb.GroupState, removal apipb.Removal) *apipb.Found {
		found := storedCopy("m", "%DLQ%g", "")
		found.Delivery.Origin, found.OriginFate, found.Removal, found.TopicOffset = &apipb.Origin{Topic: "t"}, &apipb.Fate{Group: "g", State: state}, removal, new(uint64(7))
		return found
	}
	for want, all := range map[string]Copies{
		"redriven":      {original},
		"dead_lettered": {letter(dead, 0), original},
		"deleted":       {letter(deleted, apipb.Removal_REMOVAL_PURGED), original},
	} {
		if groups := all.View().Groups; len(groups) != 1 || groups[0].State != want || (groups[0].DeadLetterOffset != nil) != (want == "dead_lettered") {
			t.Errorf("got %+v, want %s", groups, want)
		}
	}
}
