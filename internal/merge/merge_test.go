package merge

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func parse[T any, P interface {
	*T
	proto.Message
}](t *testing.T, texts ...string) (messages []P) {
	t.Helper()
	for _, text := range texts {
		message := P(new(T))
		if err := prototext.Unmarshal([]byte(text), message); err != nil {
			t.Fatal(err)
		}
		messages = append(messages, message)
	}
	return messages
}

func TestATopicsPartsAddUp(t *testing.T) {
	got := Topic(parse[apipb.Topic](t,
		`name: "t" first_offset: 2 next_offset: 12 gaps: 1 bytes: 90 timers_pending: 1 schedules: 1
		readers {group: "a" backlog: 5 oldest_age_ms: 7} readers {group: "b" backlog: 4} holder {group: "a" messages: 5 bytes: 50}`,
		`name: "t" next_offset: 3 bytes: 30 timers_paused: true lite_topics: 2
		readers {group: "a" backlog: 2 oldest_age_ms: 3} readers {group: "b" backlog: 3} readers {group: "0"} holder {group: "b" messages: 3 bytes: 30}`))
	want := parse[apipb.Topic](t, `name: "t" first_offset: 2 next_offset: 15 gaps: 1 bytes: 120 timers_pending: 1 timers_paused: true schedules: 1 lite_topics: 2
		readers {group: "0"} readers {group: "a" backlog: 7 oldest_age_ms: 7} readers {group: "b" backlog: 7} holder {group: "a" messages: 7 bytes: 70}`)[0]
	if !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAGroupsPartsAddUp(t *testing.T) {
	for name, texts := range map[string][3]string{
		"shared": {
			`backlog: 3 oldest_age_ms: 9 dead_letters: 1 client_ids: ["x", "y"] topics {topic: "t" backlog: 3 filters {tags: "a" waiting: 1 absent_ms: 5}}`,
			`backlog: 6 in_flight: 2 dead_letters: 2 client_ids: ["w", "x"] topics {topic: "s" backlog: 2} topics {topic: "t" backlog: 4 filters {tags: "a" waiting: 2}}`,
			`backlog: 9 in_flight: 2 oldest_age_ms: 9 dead_letters: 3 client_ids: ["w", "x", "y"]
			topics {topic: "s" backlog: 2} topics {topic: "t" backlog: 7 filters {tags: "a" waiting: 3}}`,
		},
		"hidden dead letters": {`dead_letters: 5`, `dead_letters_hidden: true partly_hidden: true`, `dead_letters_hidden: true partly_hidden: true`},
		"broadcast": {
			`backlog: 5 broadcast_client_count: 2 topics {topic: "t" backlog: 5}
			broadcast_clients {client_id: "x" silent_ms: 9 topics {topic: "t" backlog: 5}} broadcast_clients {client_id: "y" topics {topic: "t"}}`,
			`backlog: 7 broadcast_client_count: 2 topics {topic: "t" backlog: 7}
			broadcast_clients {client_id: "y" topics {topic: "t" backlog: 7}} broadcast_clients {client_id: "x" silent_ms: 4 topics {topic: "t" backlog: 1}}`,
			`backlog: 12 broadcast_client_count: 2 topics {topic: "t" backlog: 12}
			broadcast_clients {client_id: "y" topics {topic: "t" backlog: 7}} broadcast_clients {client_id: "x" silent_ms: 4 topics {topic: "t" backlog: 6}}`,
		},
	} {
		groups := parse[apipb.Group](t, texts[:]...)
		if got := Group(groups[:2]); !proto.Equal(got, groups[2]) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPagesOfSchedulesListEachNameOnceAndInOrder(t *testing.T) {
	shards := [][]string{{"a", "b", "c", "g"}, {"d", "e", "f", "h", "i"}, nil}
	// The first shard's pages end early, as those of large messages do.
	sizes := []int{1, 3, 3}
	var listed []string
	for after, more := "", true; more; more = after != "" {
		var pages []*apipb.ScheduleList
		for i, names := range shards {
			page := &apipb.ScheduleList{}
			for _, name := range names {
				if name > after && len(page.Schedules) < sizes[i] {
					page.Schedules = append(page.Schedules, &apipb.Schedule{Name: name})
				} else if name > after {
					page.NextPage = page.Schedules[sizes[i]-1].Name
				}
			}
			pages = append(pages, page)
		}
		page := Schedules(pages, 3)
		if len(page.Schedules) > 3 {
			t.Fatalf("a page has %d schedules", len(page.Schedules))
		}
		for _, schedule := range page.Schedules {
			listed = append(listed, schedule.Name)
		}
		after = page.NextPage
	}
	if want := slices.Sorted(slices.Values(slices.Concat(shards...))); !slices.Equal(listed, want) {
		t.Errorf("listed %v", listed)
	}
}
