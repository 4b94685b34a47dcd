package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	attendanceStub = newStub(nodeMethods, forwardpb.NodeServer.ReportAttendance)
	consumersStub  = newStub(nodeMethods, forwardpb.NodeServer.ListConsumers)
	rebalanceStub  = newStub(nodeMethods, forwardpb.NodeServer.Rebalance)
	repositionStub = newStub(nodeMethods, forwardpb.NodeServer.MoveConsumers)
)

// ClassicConsumers reaches the classic consumers that are connected to this node. It may be nil.
type ClassicConsumers interface {
	Attendance() *forwardpb.Attendance
	// Joins lists what the members have said in their latest heartbeats. It may leave some out.
	Joins() []*statepb.JoinRoster
	// Connected describes the connections of a group's members.
	Connected(group string) []*apipb.ClassicConsumer
	// Rebalance tells the members of some groups to ask for their lists again.
	Rebalance(ctx context.Context, groups []string)
	// Reposition returns the ids of the clients that it has told.
	Reposition(context.Context, *forwardpb.Reposition) []string
}

func (s *nodeService) ReportAttendance(context.Context, *apipb.Empty) (*forwardpb.Attendance, error) {
	if s.consumers == nil {
		return &forwardpb.Attendance{}, nil
	}
	return s.consumers.Attendance(), nil
}

func (s *nodeService) ListConsumers(_ context.Context, group *apipb.Name) (*forwardpb.ConnectedConsumers, error) {
	if s.consumers == nil {
		return &forwardpb.ConnectedConsumers{}, nil
	}
	return &forwardpb.ConnectedConsumers{Consumers: s.consumers.Connected(group.Name)}, nil
}

func (s *nodeService) Rebalance(ctx context.Context, groups *forwardpb.Names) (*apipb.Empty, error) {
	if s.consumers != nil {
		s.consumers.Rebalance(ctx, groups.Names)
	}
	return &apipb.Empty{}, nil
}

func (s *nodeService) MoveConsumers(ctx context.Context, notice *forwardpb.Reposition) (*forwardpb.Names, error) {
	if s.consumers == nil {
		return &forwardpb.Names{}, nil
	}
	return &forwardpb.Names{Names: s.consumers.Reposition(ctx, notice)}, nil
}

func (c *nodeClient) Attendance(ctx context.Context, node *apipb.Member) *forwardpb.Attendance {
	return callNode(ctx, c, attendanceStub, node, &apipb.Empty{})
}

func (c *nodeClient) Consumers(ctx context.Context, node *apipb.Member, group *apipb.Name) *forwardpb.ConnectedConsumers {
	return callNode(ctx, c, consumersStub, node, group)
}

func (c *nodeClient) Rebalance(ctx context.Context, node *apipb.Member, groups *forwardpb.Names) {
	callNode(ctx, c, rebalanceStub, node, groups)
}

func (c *nodeClient) Reposition(ctx context.Context, node *apipb.Member, notice *forwardpb.Reposition) *forwardpb.Names {
	return callNode(ctx, c, repositionStub, node, notice)
}
