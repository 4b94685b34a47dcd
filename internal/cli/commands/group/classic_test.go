package group

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func TestADescriptionShowsClassicConsumersAndTheirConflicts(t *testing.T) {
	view := views.NewGroupDetail(&apipb.Group{Name: "g", Classic: &apipb.ClassicRoster{
		Count: 3,
		Consumers: []*apipb.ClassicConsumer{{
			ClientId: "a\x1b", Kind: apipb.ClassicKind_CLASSIC_KIND_PULL, Address: "10.0.0.1:5", Language: "JAVA", Locks: 2,
			Subscriptions: []*apipb.ClassicSubscription{{Topic: "t"}, {Topic: "u", Sql: "n > 1"}},
		}},
		Conflicts: []*apipb.Conflict{{Kind: apipb.ConflictKind_CONFLICT_KIND_CLIENT_ID, Message: "mend it"}},
	}})
	var printed strings.Builder
	out := output.New(&printed)
	describe(out, view)
	out.JSON(view)
	if err := out.Flush(); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(printed.String()), " ")
	for _, want := range []string{
		`a\x1b pull 10.0.0.1:5 JAVA 2 t, u (n > 1) and 2 others Conflict: mend it.`,
		`"subscriptions":[{"topic":"t","type":"tag","expression":"*"},{"topic":"u","type":"sql","expression":"n > 1"}]`,
		`"conflicts":[{"kind":"client_id","topic":"","client_ids":[],"message":"mend it"}]`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%s\nlacks %s", text, want)
		}
	}
}
