package access

import (
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestClassicConsumersShowNoHiddenTopic(t *testing.T) {
	whole := &apipb.ClassicRoster{
		Consumers: []*apipb.ClassicConsumer{{Subscriptions: []*apipb.ClassicSubscription{{Topic: "secret"}, {Topic: "t"}}}},
		Conflicts: []*apipb.Conflict{{Topic: "secret"}, {Topic: "t"}, {}},
	}
	group := &apipb.Group{Name: "g", Classic: whole}
	WithGrants([]*apipb.Grant{{Right: apipb.Right_RIGHT_CONSUME, Topics: "t", Groups: "g"}}).NarrowGroup(group)
	if shown := group.Classic.Consumers[0].Subscriptions; len(shown) != 1 || shown[0].Topic != "t" || len(group.Classic.Conflicts) != 2 || !group.PartlyHidden {
		t.Errorf("the caller sees %v", group)
	}
	if len(whole.Conflicts) != 3 {
		t.Error("the original was changed")
	}
}
