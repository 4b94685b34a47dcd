package broker

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var replyStub = newStub(nodeMethods, forwardpb.NodeServer.PushReply)

// ClassicProducers reaches the classic producers that are connected to this node. It may be nil.
type ClassicProducers interface {
	// InGroup reports whether a producer group has a member here, and whether a client is one.
	InGroup(group, clientID string) (anyMember, thatClient bool)
	// Check asks a member about a transaction, and prefers the given client, if any. It reports
	// whether the question was written.
	Check(ctx context.Context, group, clientID string, check *apipb.Notice) bool
	// PushReply reports whether the reply was written to its requester.
	PushReply(context.Context, *forwardpb.Reply) bool
}

// GroupSender is the client id of a send whose transactions any member of a producer group may
// be asked about. clientID may be empty.
func GroupSender(group, clientID string) string { return leader.GroupSender(group, clientID) }

// PushReply writes a reply to its requester, on the first node that has a connection to it.
func (b *Broker) PushReply(ctx context.Context, reply *forwardpb.Reply) error {
	// A client keeps a connection to each node of its route, so this node nearly always has one.
	if outcome, _ := b.node.PushReply(ctx, reply); outcome.Sent {
		return nil
	}
	done, err := b.router.memory.Forwarding(ctx, reply.SizeVT())
	if err != nil {
		return err
	}
	defer done()
	nodes := b.router.nodes
	for _, node := range b.router.catalog().Members() {
		if node.Id != nodes.selfID() && callNode(ctx, nodes, replyStub, node, reply).GetSent() {
			return nil
		}
	}
	return fault.New(apipb.Code_NOT_FOUND, "the requester %s is connected to no node that can be reached, so the reply was dropped", fault.Quote(reply.ClientId))
}

func (s *nodeService) PushReply(ctx context.Context, reply *forwardpb.Reply) (*apipb.NoticeOutcome, error) {
	return &apipb.NoticeOutcome{Sent: s.producers != nil && s.producers.PushReply(ctx, reply)}, nil
}

func (s *nodeService) Notify(ctx context.Context, notice *apipb.Notice) (*apipb.NoticeOutcome, error) {
	if group, clientID, classic := leader.CutGroupSender(notice.ClientId); classic && notice.Half != nil {
		if notice.Half.Attempt > leader.SenderChecks {
			clientID = ""
		}
		return &apipb.NoticeOutcome{Sent: s.producers != nil && s.producers.Check(ctx, group, clientID, notice)}, nil
	}
	if s.checks.offer(ctx, notice) {
		return &apipb.NoticeOutcome{Sent: true}, nil
	}
	return s.streams.Notify(ctx, notice), nil
}

// Producers answers for a producer group as if it were one client. It is unproven where the
// sender itself is not connected.
func (s *nodeService) Producers(_ context.Context, query *apipb.ProducerQuery) (*apipb.ProducerList, error) {
	list := s.streams.Producers(query)
	list.Producers = slices.DeleteFunc(list.Producers, func(producer *apipb.ProducerList_Producer) bool { return leader.IsGroupSender(producer.ClientId) })
	list.Producers = append(list.Producers, s.checks.producers(query.Topics)...)
	for _, sender := range query.ClientIds {
		if group, clientID, classic := leader.CutGroupSender(sender); classic && s.producers != nil {
			if anyMember, thatClient := s.producers.InGroup(group, clientID); anyMember {
				list.Producers = append(list.Producers, &apipb.ProducerList_Producer{ClientId: sender, Unproven: !thatClient})
			}
		}
	}
	return list, nil
}
