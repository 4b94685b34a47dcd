package leader

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// handoverPause is how often a queue's new owner looks for the last one's commit.
	handoverPause = 20 * time.Millisecond
	placementWait = 100 * time.Millisecond
)

// queueReader is what the calls of classic consumers share.
type queueReader struct {
	*term
	queues  *waitQueues
	holders *pullHolders
	filters plainFilters
	// plainReads counts the messages read without leases, since they were last reported.
	plainReads atomic.Uint64
	// listing has the topics whose queues are being listed.
	listing singleflight.Group
}

func groupQueue(queue *forwardpb.Queue) *statepb.GroupQueue {
	return &statepb.GroupQueue{
		Topic: queue.GetTopic(), Group: queue.GetGroup(), Id: queue.GetQueue(), ClientId: queue.GetClientId(), User: queue.GetUser(), Fingerprint: queue.GetFingerprint(),
	}
}

// list divides a topic into queues, and creates it if need be. The work goes on if the caller gives up.
func (r *queueReader) list(ctx context.Context, topic string) error {
	topic = strings.Clone(topic) // It shares the memory of a request.
	done := r.listing.DoChan(topic, func() (any, error) {
		for {
			if _, listed, err := r.fsm.Plan().Listed(topic); listed || err != nil {
				return nil, err
			}
			if _, err := r.shard.Propose(r.active, &statepb.Command{Kind: &statepb.Command_ListQueues{ListQueues: &apipb.Name{Name: topic}}}); err != nil {
				return nil, err
			}
		}
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return fault.New(apipb.Code_OVERLOADED, "topic %q is being divided into queues for its first classic client; try again shortly", topic)
	}
}

// listExisting is list for a call that only reads. The retry queue's empty topic needs no lists.
func (r *queueReader) listExisting(ctx context.Context, topic string) error {
	if topic == "" {
		return nil
	}
	exists, listed, err := r.fsm.Plan().Listed(topic)
	if err != nil || listed || !exists {
		return err
	}
	return r.list(ctx, topic)
}

// placeFirstSends completes the receipts of a classic send to a topic whose older messages were in
// no queue yet. The send is stored, so it does not wait long for that.
func (r *queueReader) placeFirstSends(ctx context.Context, request *apipb.SendRequest, receipts []*apipb.Receipt) {
	for i, receipt := range receipts {
		if message := request.Messages[i]; receipt.Placement != nil || receipt.Offset == nil || message.Queue == nil || message.LiteTopic != "" {
			continue
		}
		brief, cancel := context.WithTimeout(ctx, placementWait)
		err := r.list(brief, request.Topic)
		if cancel(); err != nil {
			return
		}
		if _, placed, _ := r.fsm.Query().Place(request.Topic, []uint64{*receipt.Offset}); len(placed) > 0 {
			receipt.Placement = placed[0].Placement()
		}
	}
}

func (r *queueReader) commit(ctx context.Context, command *statepb.Commit) error {
	command.Filter = r.filters.of(command.Queue)
	peek, err := r.fsm.Plan().PeekCommit(command)
	r.holders.heard(command.Queue, peek.Holder)
	if err != nil || !peek.Needed && !command.Start {
		return err
	}
	if peek.Plain {
		if err := r.list(ctx, command.Queue.Topic); err != nil {
			return err
		}
	}
	_, err = r.proposeUntilFinished(ctx, &statepb.Command{Kind: &statepb.Command_Commit{Commit: command}})
	return err
}

// Commit acks what a push consumer has pulled, or moves another consumer's position. A commit that
// changes nothing proposes nothing.
func (l *Leader) Commit(ctx context.Context, request *forwardpb.CommitRequest) (*apipb.Empty, error) {
	return &apipb.Empty{}, l.queueReader.commit(ctx, &statepb.Commit{Queue: groupQueue(request.Queue), Offset: request.Offset})
}

// QueuePosition says where a consumer starts in a queue. Just after a change of members it waits
// for the last owner's commit, which spares duplicates.
func (l *Leader) QueuePosition(ctx context.Context, queue *forwardpb.Queue) (*forwardpb.Position, error) {
	if err := l.queueReader.listExisting(ctx, queue.Topic); err != nil {
		return nil, err
	}
	if err := l.queueReader.awaitJoins(ctx, queue.Topic, queue.Group, positionSurvey); err != nil {
		return nil, err
	}
	for {
		position, err := l.fsm.Query().Position(queue, l.shard.Now())
		if err != nil || position.HandoverMillis <= 0 || !l.sleep(handoverPause, ctx.Done()) || ctx.Err() != nil {
			return &forwardpb.Position{Offset: position.Offset}, err
		}
	}
}

// SendBack fails a delivery once.
func (l *Leader) SendBack(ctx context.Context, request *forwardpb.SendBackRequest) (*apipb.Empty, error) {
	command := &statepb.SendBack{
		Topic: request.Topic, Group: request.Group, Offset: request.TopicOffset, DelayMs: request.DelayMs, MaxAttempts: request.MaxAttempts, ClientId: request.ClientId,
	}
	if request.Dead {
		command.MaxAttempts = 1
	}
	_, err := l.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_SendBack{SendBack: command}})
	return &apipb.Empty{}, err
}

// DescribeQueues describes a topic's queues, or a group's retry queue.
func (l *Leader) DescribeQueues(ctx context.Context, request *forwardpb.QueuesRequest) (*forwardpb.QueueList, error) {
	if err := l.queueReader.listExisting(ctx, request.Topic); err != nil {
		return nil, err
	}
	queues, err := l.fsm.Query().Queues(request)
	return &forwardpb.QueueList{Queues: queues}, err
}

// ReadMessages reads messages by their offsets in a topic.
func (l *Leader) ReadMessages(ctx context.Context, request *forwardpb.ReadRequest) (*forwardpb.ReadResponse, error) {
	if err := l.queueReader.listExisting(ctx, request.Topic); err != nil {
		return nil, err
	}
	topicID, placed, err := l.fsm.Query().Place(request.Topic, request.TopicOffsets)
	if err != nil {
		return nil, err
	}
	response := &forwardpb.ReadResponse{}
	for _, at := range placed {
		delivery, err := l.fsm.Query().Read(topicID, at.Leased)
		if err != nil {
			return nil, err
		} else if delivery != nil {
			delivery.Topic, delivery.Placement = request.Topic, at.Placement()
			response.Deliveries = append(response.Deliveries, delivery)
		}
	}
	return response, nil
}
