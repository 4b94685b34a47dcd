package admin

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// guarded authorizes a call, makes it, and trims the reply to what the caller may see.
func (c Config) guarded(ctx context.Context, request any, info *grpc.UnaryServerInfo, call grpc.UnaryHandler) (any, error) {
	if c.Guard == nil {
		nameUser(request, access.Caller{})
		return c.noted(ctx, "", request, call)
	}
	admit := c.Guard.Admit
	if info.FullMethod == apipb.Admin_Identify_FullMethodName || info.FullMethod == apipb.Admin_ClusterStatus_FullMethodName {
		admit = c.Guard.AdmitLocal // They must work with no leader.
	}
	caller, err := admit(ctx, request.(access.Request), needsOf(info.FullMethod, request)...)
	if err != nil {
		return nil, err
	}
	if dryRun, ok := request.(*apipb.DryRunRequest); ok {
		return guardedDryRun(ctx, caller, dryRun, call)
	}
	nameUser(request, caller)
	page, _ := request.(*apipb.Page)
	limit := int(min(cmp.Or(page.GetLimit(), limits.Batch), limits.Batch))
	if page != nil {
		page.Grants = caller.Grants()
	}
	for {
		reply, err := c.noted(ctx, caller.Name(), request, call)
		if found, polled := reply.(*apipb.ReceiveResponse); polled && len(found.GetDeliveries()) > 0 {
			err = c.readmit(ctx, request.(*apipb.ReceiveRequest), found.Deliveries)
		}
		if asked, polled := reply.(*apipb.CheckList); polled && len(asked.GetChecks()) > 0 { // The grant may have gone while it waited.
			_, err = c.Guard.Admit(ctx, nil, needsOf(info.FullMethod, request)...)
		}
		if err != nil {
			return nil, fault.HideHolder(err, caller.SeesHolder)
		}
		if open, listed := reply.(*apipb.TransactionList); listed {
			open.PartlyHidden = !caller.May(access.Send().Topic(request.(*apipb.TransactionsRequest).Topic))
		}
		if _, ranked := request.(*apipb.RankRequest); ranked { // The leader has kept to its scope.
			return reply, nil
		}
		// An empty page ends a list, so fetch the next page if trimming emptied this one.
		reply, emptiedAt := trim(reply, caller, limit)
		if emptiedAt == "" {
			return reply, nil
		}
		request = &apipb.Page{After: emptiedAt, Grants: page.GetGrants()}
	}
}

// nameUser overwrites the request's user or scope with the authenticated caller's.
func nameUser(request any, caller access.Caller) {
	switch request := request.(type) {
	case *apipb.ReceiveRequest:
		request.User = caller.Name()
	case *apipb.HeartbeatRequest:
		request.User = caller.Name()
	case *apipb.ScheduleRequest:
		request.User = caller.Name()
	case *apipb.ScheduleName:
		request.User = caller.Name()
	case *apipb.PauseScheduleRequest:
		request.User = caller.Name()
	case *apipb.TriggerRequest:
		request.User = caller.Name()
	case *apipb.FindRequest:
		request.User = caller.Name()
	case *apipb.SchedulesRequest:
		request.User = caller.Name()
	case *apipb.ClientsRequest:
		request.User = caller.Name()
	case *apipb.LiteTopicsRequest:
		request.User = caller.Name()
	case *apipb.TransactionsRequest:
		request.User = caller.Name()
	case *apipb.OverviewRequest:
		request.Scope = caller.Scope()
	case *apipb.RankRequest:
		request.Scope = caller.Scope()
	case *apipb.HistoryRequest:
		request.Scope = caller.Scope()
	case *apipb.LeaveRequest:
		if request.User = caller.Name(); caller.May(access.Admin().Group(request.Group)) {
			request.User = ""
		}
	}
}

// readmit releases a poll's messages if the user's grant or secret was revoked while the poll waited.
func (c Config) readmit(ctx context.Context, poll *apipb.ReceiveRequest, deliveries []*apipb.Delivery) error {
	_, refusal := c.Guard.AdmitLocal(ctx, nil, access.Consume().Topic(poll.Topic).Group(poll.Group))
	if refusal == nil {
		return nil
	}
	for _, delivery := range deliveries {
		// If this fails, the lease runs out.
		_, _ = c.Backend.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: poll.Topic, Group: poll.Group, Handle: delivery.Handle, Suspend: true})
	}
	return refusal
}

// trim removes from a reply what the caller may not see. If that empties a page, emptiedAt
// is the page's last name.
func trim(reply any, caller access.Caller, limit int) (trimmed any, emptiedAt string) {
	hidesTopic := func(name string) bool { return !caller.SeesTopic(name) }
	hidesGroup := func(name string) bool { return !caller.SeesGroup(name) }
	switch reply := reply.(type) {
	case *apipb.Identity:
		reply.Secured = true
	case *apipb.TopicList:
		reply.Topics, emptiedAt = trimPage(reply.Topics, hidesTopic, limit)
	case *apipb.GroupList:
		reply.Groups, emptiedAt = trimPage(reply.Groups, hidesGroup, limit)
	case *apipb.Topic:
		caller.NarrowTopic(reply)
	case *apipb.Group:
		reply = reply.CloneVT() // The state machine may remember it.
		caller.NarrowGroup(reply)
		return reply, ""
	case *apipb.LiteTopicList: // An older leader does not know who asks.
		for _, lite := range reply.LiteTopics {
			if lite.Group != "" && hidesGroup(lite.Group) {
				lite.Group, lite.Owner, lite.Subscribers, lite.Backlog, lite.GroupHidden, lite.BacklogHidden = "", "", 0, 0, true, true
			}
		}
		reply.LiteTopics = slices.CompactFunc(reply.LiteTopics, func(a, b *apipb.LiteTopic) bool { return a.Name == b.Name && a.Group == b.Group })
	case *apipb.FoundList:
		reply.Found = slices.DeleteFunc(reply.Found, func(found *apipb.Found) bool {
			return !caller.May(access.Consume().Topic(found.GetDelivery().GetTopic()))
		})
		for _, found := range reply.Found {
			all := len(found.Fates)
			found.Fates = slices.DeleteFunc(found.Fates, func(status *apipb.Fate) bool { return hidesGroup(status.Group) })
			if found.PartlyHidden = len(found.Fates) < all; found.OriginFate != nil && hidesGroup(found.OriginFate.Group) {
				found.OriginFate, found.PartlyHidden = nil, true
			}
			if hidesGroup(found.RedrivenTo) {
				found.RedrivenTo, found.RedrivenToClient = "", ""
			}
		}
	case *apipb.TransactionList:
		reply.Transactions = slices.DeleteFunc(reply.Transactions, func(open *apipb.Transaction) bool {
			return !caller.May(access.Send().Topic(open.Topic))
		})
	}
	return reply, emptiedAt
}

func trimPage[Item interface{ GetName() string }](page []Item, hides func(name string) bool, limit int) (_ []Item, emptiedAt string) {
	if len(page) > 0 {
		emptiedAt = page[len(page)-1].GetName()
	}
	if page = slices.DeleteFunc(page, func(item Item) bool { return hides(item.GetName()) }); len(page) > 0 {
		return page[:min(len(page), limit)], ""
	}
	return nil, emptiedAt
}
