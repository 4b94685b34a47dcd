// Package lookup finds out what became of a message, and skips one that a group is stuck on, through
// the admin API. A Collector is for one goroutine, and the rest has no state.
package lookup

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Copies are the stored copies of one message, newest first: its dead letters,
// its redriven copies and, unless it is gone, the original.
type Copies []*apipb.Found

func isRedriven(found *apipb.Found) bool { return found.RedrivenTo != "" }
func isOriginal(found *apipb.Found) bool {
	return !isRedriven(found) && found.GetDelivery().GetOrigin() == nil
}

// ByID returns every message with an id; clients may give one id to several. It fails if there
// is none. An empty topic means all topics.
func ByID(ctx context.Context, admin apipb.AdminClient, id, topic string) ([]Copies, error) {
	var (
		messages Collector
		all      []Copies
	)
	for request := (&apipb.FindRequest{MessageId: id, Topic: topic}); ; {
		reply, err := admin.FindMessages(ctx, request)
		if err != nil {
			return nil, err
		}
		all = append(all, messages.Add(reply.Found, reply.NextPage == "")...)
		if request.Page = reply.NextPage; request.Page == "" {
			break
		}
	}
	if len(all) > 0 {
		return all, nil
	}
	where := "any topic"
	if topic != "" {
		where = "the topic " + fault.Quote(topic)
	}
	return nil, fault.New(apipb.Code_NOT_FOUND, "message %s was not found in %s; check the id, or it may have expired, or been cancelled or rolled back", fault.Quote(id), where)
}

// View returns the message with its latest status in each group.
func (c Copies) View() views.Found { return c.Preview(0) }

// Preview is View with the body cut to maxBody bytes, unless that is 0.
func (c Copies) Preview(maxBody int) views.Found {
	return views.NewFound(c.primary(), c.statuses(), maxBody)
}

// primary returns the copy that represents the message: the original, else the newest redriven
// copy, else the newest dead letter.
func (c Copies) primary() *apipb.Found {
	for _, is := range []func(*apipb.Found) bool{isOriginal, isRedriven} {
		if i := slices.IndexFunc(c, is); i >= 0 {
			return c[i]
		}
	}
	return c[0]
}

func statusIn(found *apipb.Found, group string) *apipb.Fate {
	if i := slices.IndexFunc(found.Fates, func(status *apipb.Fate) bool { return status.Group == group }); i >= 0 {
		return found.Fates[i]
	}
	return nil
}

// statuses returns the latest delivery status for each group or broadcast client. A redriven
// copy's status replaces that of the copy that was dead-lettered.
func (c Copies) statuses() []*apipb.Fate {
	primary := c.primary()
	var statuses []*apipb.Fate
	for _, found := range c {
		if status := statusIn(found, found.RedrivenTo); status != nil && found.GetDelivery().GetTopic() == primary.GetDelivery().GetTopic() {
			statuses = append(statuses, status)
		}
	}
	statuses = append(statuses, primary.Fates...)
	slices.SortStableFunc(statuses, func(a, b *apipb.Fate) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.ClientId, b.ClientId))
	})
	return slices.CompactFunc(statuses, func(a, b *apipb.Fate) bool { return a.Group == b.Group && a.ClientId == b.ClientId })
}

// A Collector groups search hits into messages. Hits arrive newest first and the original is
// the oldest copy, so a message is complete once its original arrives.
type Collector struct {
	open  map[messageKey]Copies
	order []messageKey
}

type messageKey struct {
	id         string
	occurrence uint64
}

// Add returns the messages that a page completes. The last page completes all.
func (g *Collector) Add(page []*apipb.Found, last bool) (complete []Copies) {
	if g.open == nil {
		g.open = map[messageKey]Copies{}
	}
	for _, found := range page {
		id := messageKey{found.GetDelivery().GetMessage().GetId(), found.Twin}
		if isOriginal(found) {
			complete = append(complete, append(g.open[id], found))
			delete(g.open, id)
		} else {
			g.open[id], g.order = append(g.open[id], found), append(g.order, id)
		}
	}
	if last {
		for _, id := range g.order {
			if orphans := g.open[id]; orphans != nil {
				complete = append(complete, orphans)
				delete(g.open, id)
			}
		}
	}
	return complete
}

// Complete reports whether no message still waits for its original.
func (g *Collector) Complete() bool { return len(g.open) == 0 }
