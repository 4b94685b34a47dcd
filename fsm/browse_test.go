package fsm

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// browseAll follows the pages to the end, and then back to the start.
func (r *rig) browseAll(request *apipb.BrowseRequest) (forth, back []string) {
	r.t.Helper()
	read := func(token string) (*apipb.BrowsePage, []string) {
		request.Page = token
		page, err := r.Query().Browse(r.t.Context(), request)
		r.must(err)
		var ids []string
		for _, delivery := range page.Deliveries {
			ids = append(ids, delivery.Message.Id)
		}
		if len(ids) > int(request.Limit) || len(ids) == 0 && token != "" {
			r.t.Fatalf("%v gave the page %v", request, ids)
		}
		return page, ids
	}
	page, ids := read("")
	for forth = ids; page.NextPage != ""; forth = append(forth, ids...) {
		page, ids = read(page.NextPage)
	}
	for back = ids; page.PreviousPage != ""; back = append(ids, back...) {
		page, ids = read(page.PreviousPage)
	}
	return forth, back
}

// scanFor is what a browse must give, from every record of the topic.
func (r *rig) scanFor(request *apipb.BrowseRequest, done events) (ids []string) {
	topic, _ := r.state.Catalog.Topics.Get(request.Topic)
	index := r.state.Queues.Index(topic.Id)
	for offset := index.First(); offset < index.Next(); offset++ {
		if !index.Holds(offset) {
			done["gap"]++
			continue
		}
		entry, stored, err := r.state.ReadAt(topic.Id, offset)
		switch r.must(err); {
		case stored.RedrivenTo != 0:
			done["redriven"]++
		case request.LiteTopic != "" && stored.LiteTopic != request.LiteTopic:
		case request.FromMs != nil && entry.Visible < *request.FromMs, request.ToMs != nil && entry.Visible > *request.ToMs:
		default:
			ids = append(ids, stored.Id)
		}
	}
	if request.NewestFirst {
		slices.Reverse(ids)
	}
	return ids
}

// consumeMost leaves a few messages leased, so that retention makes gaps, and redrives a few.
func (r *rig) consumeMost(random *rand.Rand) {
	leased := r.do(&statepb.Command{Kind: &statepb.Command_Lease{Lease: &statepb.Lease{Topic: "t", Group: "g", MaxMessages: 30, InvisibleMs: 1 << 30}}})
	for _, at := range leased.Leased {
		switch claim, fate := claimOf(leased, at), random.IntN(12); {
		case fate == 0:
			r.do(&statepb.Command{Kind: &statepb.Command_Reject{Reject: claim}})
			dead, _ := r.state.Catalog.Topics.Get(limits.DeadLetterPrefix + "g")
			r.do(&statepb.Command{Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: &statepb.TakeDeadLetters{
				GroupId: leased.GroupId, TopicId: dead.Id, Offsets: []uint64{r.state.Queues.Index(dead.Id).Next() - 1}, Redrive: true,
			}}})
		case fate > 2:
			r.do(&statepb.Command{Kind: &statepb.Command_Ack{Ack: &statepb.Ack{Claims: []*statepb.Claim{claim}}}})
		}
	}
}

// restoreAfter restores a backup of the present state, and moves the time ahead of the lease clock.
func (r *rig) restoreAfter(millis int64) {
	r.checkpoint()
	r.must(r.Close())
	r.now += millis
	var err error
	r.snapshot, err = Fork(r.folder, ForkConfig{Manifest: r.snapshot, RestoredAt: time.UnixMilli(r.now).Add(countedOutage)})
	r.must(err)
	r.open()
}

func TestBrowsingLooksAcrossEveryRestore(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<20)
	r.do(produce("t", &apipb.Message{Id: "before"}))
	r.restoreAfter(5000)
	request := &apipb.BrowseRequest{Topic: "t", FromMs: new(r.now), ToMs: new(r.now), Limit: 10}
	r.do(produce("t", &apipb.Message{Id: "restored"}))
	r.now -= 6000
	r.do(produce("t", &apipb.Message{Id: "stepped-back"}))
	r.restoreAfter(100)
	if found, _ := r.browseAll(request); !slices.Equal(found, []string{"restored"}) {
		t.Errorf("found %v", found)
	}
}

func TestBrowsingLooksAcrossARestoreThatLeftNoRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1<<20)
	r.do(produce("t", &apipb.Message{Id: "before"}))
	r.restoreAfter(5000)
	r.state.Root.Fork = nil // As below feature level 3.
	r.do(produce("t", &apipb.Message{Id: "restored"}))
	if found, _ := r.browseAll(&apipb.BrowseRequest{Topic: "t", FromMs: new(r.now), Limit: 10}); !slices.Equal(found, []string{"restored"}) {
		t.Errorf("found %v", found)
	}
}

func TestBrowsingGivesWhatAScanDoes(t *testing.T) {
	t.Parallel()
	r, random, done := newRig(t, 1<<20), rand.New(rand.NewPCG(*firstSeed, 0)), make(events)
	r.do(upgrade())
	r.do(&statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(1500))}}}})
	var stamps []int64
	for step := range 120 {
		if step == 40 || step == 80 {
			r.restoreAfter(200)
		}
		r.now += []int64{0, 1, 20, 50, 150, 150, -3, -200}[random.IntN(8)]
		stamps = append(stamps, r.now)
		for i := range 1 + random.IntN(3) {
			r.do(produce("t", &apipb.Message{Id: fmt.Sprint(step, "-", i), LiteTopic: []string{"", "a", "b"}[random.IntN(3)]}))
		}
		if random.IntN(4) == 0 {
			r.consumeMost(random)
			r.expireDue()
		}
		for range 2 {
			end := func() *int64 {
				return []*int64{nil, new(stamps[random.IntN(len(stamps))] + random.Int64N(3) - 1)}[min(random.IntN(4), 1)]
			}
			request := &apipb.BrowseRequest{
				Topic: "t", FromMs: end(), ToMs: end(), LiteTopic: []string{"", "a"}[random.IntN(2)], NewestFirst: random.IntN(2) == 0, Limit: 1 + random.Uint32N(20),
			}
			want := r.scanFor(request, done)
			if forth, back := r.browseAll(request); !slices.Equal(forth, want) || !slices.Equal(back, want) {
				t.Fatalf("%v gave\n%v, and on the way back\n%v; want\n%v", request, forth, back, want)
			}
		}
	}
	done.require(t, "gap", "redriven")
}

func TestABrowsedPageIsBoundedAndBelongsToItsTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16<<20)
	r.fill("m", 3, &apipb.Message{Properties: map[string]string{"large": strings.Repeat("x", limits.ReplyBytes*2/5)}})
	page, err := r.Query().Browse(t.Context(), &apipb.BrowseRequest{Topic: "t"})
	if r.must(err); len(page.Deliveries) != 2 || page.NextPage == "" {
		t.Fatalf("the page has %d messages, and %q follows", len(page.Deliveries), page.NextPage)
	}
	r.do(&statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: &apipb.Name{Name: "t"}}})
	r.fill("again", 3, &apipb.Message{})
	if _, err := r.Query().Browse(t.Context(), &apipb.BrowseRequest{Topic: "t", Page: page.NextPage}); err == nil || !strings.Contains(err.Error(), "made again") {
		t.Fatalf("a page of the deleted topic gave %v", err)
	}
}
