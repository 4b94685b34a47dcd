// Package pull serves the consumers that read queues: pulls, offsets and send-backs. It only
// translates, and has no state.
package pull

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/members"
	"github.com/ferrymq/ferry/transport/remoting/record"
	"github.com/ferrymq/ferry/transport/remoting/route"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Broker does the work behind the calls.
type Broker interface {
	Pull(context.Context, *forwardpb.PullRequest) (*forwardpb.PullResponse, error)
	Commit(context.Context, *forwardpb.CommitRequest) (*apipb.Empty, error)
	Position(context.Context, *forwardpb.Queue) (*forwardpb.Position, error)
	SendBack(context.Context, *forwardpb.SendBackRequest) (*apipb.Empty, error)
	Queues(context.Context, *forwardpb.QueuesRequest) (*forwardpb.QueueList, error)
	LeaderOfQueue(*forwardpb.Queue) (peerAddress string)
}

// pullMargin is how long a pull may wait for a leader or for memory after its own wait. Clients allow 10 s or more.
const pullMargin = 8 * time.Second

// defaultBatch is for Go's pull consumer, which asks for 0 messages by default.
const defaultBatch = 32

// Register adds the handlers.
func Register(broker Broker, table serve.Table) {
	h := handlers{broker}
	table.Add(serve.Handler{Name: "PullMessage", Serve: h.pull, Timeout: limits.LongestPoll + pullMargin}, remoting.PullMessage, remoting.LitePullMessage)
	table.Add(serve.Handler{Name: "QueryConsumerOffset", Serve: h.position, Order: serve.PerQueue}, remoting.QueryConsumerOffset)
	table.Add(serve.Handler{Name: "UpdateConsumerOffset", Serve: h.commit, Order: serve.PerQueue}, remoting.CommitOffset)
	table.Add(serve.Handler{Name: "SearchOffset", Serve: h.search}, remoting.SearchOffset)
	table.Add(serve.Handler{Name: "GetMinOffset", Serve: h.first}, remoting.GetMinOffset)
	table.Add(serve.Handler{Name: "GetMaxOffset", Serve: h.end}, remoting.GetMaxOffset)
	table.Add(serve.Handler{Name: "SendMessageBack", Serve: h.sendBack}, remoting.SendBack)
}

type handlers struct{ broker Broker }

// admitQueue reads the queue that a consumer's call names, after the call's other fields, and checks the caller's grants.
func admitQueue(call *serve.Call, fields *remoting.FieldReader) (*forwardpb.Queue, error) {
	queue := &forwardpb.Queue{
		Topic: call.Namespace.Topic(fields.Text("topic")), Group: call.Namespace.Group(fields.Text("consumerGroup")),
		Queue: fields.Uint32("queueId"), ClientId: call.Conn.Client().ID,
	}
	if err := fields.Err(); err != nil {
		return nil, err
	}
	need := access.Consume().Group(queue.Group)
	switch owner, isRetries := strings.CutPrefix(queue.Topic, remoting.RetryPrefix); {
	case !isRetries:
		need = need.Topic(queue.Topic)
	case owner != queue.Group:
		return nil, serve.Refuse(remoting.NoPermission, "only its own group reads a retry topic; see where a message waits with `ferry message get`")
	default:
		queue.Topic = ""
	}
	caller, err := call.Admit(need)
	queue.User = caller.Name()
	return queue, err
}

func (h handlers) pull(call *serve.Call) (*remoting.Frame, error) {
	request, err := decodePull(call)
	if err != nil {
		return nil, err
	}
	use := clienttable.Use{Group: request.Queue.Group, Topic: request.Queue.Topic}
	if own := request.Filter; own != nil {
		use.Filter = &clienttable.Filter{Tags: own.Tags, SQL: own.GetSql()}
	}
	if use.Topic != "" { // It is empty for the retry queue.
		defer call.Conn.Seen().Begin(call.Conn.Caller(), use).End(0)
	}
	ctx, cancel := context.WithTimeout(call, time.Duration(request.WaitMs)*time.Millisecond+pullMargin)
	defer cancel()
	response, err := h.broker.Pull(ctx, request)
	if err != nil {
		return nil, err
	}
	code, body := remoting.Success, []byte(nil)
	switch {
	case response.Outcome == forwardpb.PullOutcome_PULL_OUTCOME_NOT_SUBSCRIBED:
		return nil, serve.Refuse(remoting.NoSubscription, "no heartbeat has said that the group subscribes to this topic; the client's next one will")
	case response.Outcome == forwardpb.PullOutcome_PULL_OUTCOME_MOVED:
		code = remoting.PullOffsetMoved
	case len(response.Deliveries) > 0:
		if body, err = encodeDeliveries(call, request.Queue, response.Deliveries); err != nil {
			return nil, err
		}
	case response.Next == request.Offset:
		code = remoting.PullNotFound
	default:
		code = remoting.PullRetry
	}
	return remoting.NewFrame(code, body,
		"nextBeginOffset", format(response.Next), "minOffset", format(response.First), "maxOffset", format(response.End),
		"suggestWhichBrokerId", strconv.FormatInt(h.nextBroker(request, response.Next), 10)), nil
}

// commitStride is far below the leases that a queue may hold.
const commitStride = 2048

// nextBroker sends a queue's next pull to its shard's leader. Clients leave their commit out of a pull from
// a slave, and a busy queue's leases would pile up until the next timed one. So a few go to the master.
func (h handlers) nextBroker(request *forwardpb.PullRequest, next uint64) int64 {
	leader := h.broker.LeaderOfQueue(request.Queue)
	if leader == "" || !request.Lite && next/commitStride != request.Offset/commitStride {
		return 0
	}
	return route.SlaveID(leader)
}

func decodePull(call *serve.Call) (_ *forwardpb.PullRequest, err error) {
	fields := call.Read()
	flags := fields.Int32Or("sysFlag", 0)
	request := &forwardpb.PullRequest{
		Offset: fields.Uint64("queueOffset"), MaxMessages: cmp.Or(fields.Uint32("maxMsgNums"), defaultBatch),
		MaxBytes: uint32(max(fields.Int32Or("maxMsgBytes", 0), 0)), Lite: flags&remoting.PullLite != 0 || call.Request.Code == remoting.LitePullMessage,
	}
	if flags&remoting.PullWaits != 0 {
		request.WaitMs = min(max(fields.Int64Or("suspendTimeoutMillis", 0), 0), limits.LongestPoll.Milliseconds())
	}
	if offset := fields.Int64Or("commitOffset", -1); flags&remoting.PullCommits != 0 && offset >= 0 {
		request.Commit = new(uint64(offset))
	}
	if flags&remoting.PullFilters != 0 {
		expression := call.Request.Fields.Get("subscription")
		if request.Filter = (&forwardpb.PullFilter{Tags: expression}); call.Request.Fields.Get("expressionType") == "SQL92" {
			request.Filter = &forwardpb.PullFilter{Sql: &expression}
		}
	}
	if request.Queue, err = admitQueue(call, &fields); err == nil {
		err = members.IdentifyPull(call, request)
	}
	return request, err
}

func encodeDeliveries(call *serve.Call, queue *forwardpb.Queue, deliveries []*apipb.Delivery) ([]byte, error) {
	writer := record.For(call)
	writer.WithOffset = true
	if queue.Topic == "" {
		// One reply is from one topic, for which the caller may have lost its grant since its heartbeat.
		if _, err := call.Admit(access.Consume().Topic(deliveries[0].Topic).Group(queue.Group)); err != nil {
			return nil, err
		}
		writer.RetryGroup = queue.Group
	}
	return writer.Body(deliveries...)
}

func format(offset uint64) string { return strconv.FormatUint(offset, 10) }
