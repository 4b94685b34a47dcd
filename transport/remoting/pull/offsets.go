package pull

import (
	"math"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

func (h handlers) position(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	queue, err := admitQueue(call, &fields)
	var position *forwardpb.Position
	if err == nil {
		position, err = h.broker.Position(call, queue)
	}
	switch {
	// Such a client takes even a lasting refusal to mean that the group is new, and skips to the end.
	case err != nil && call.Predates5("JAVA"):
		return nil, serve.HangUp(err)
	case err != nil:
		return nil, err
	case position.Offset == nil:
		return remoting.NewFrame(remoting.QueryNotFound, nil), nil
	}
	return offsetReply(*position.Offset), nil
}

func (h handlers) commit(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	offset := fields.Int64("commitOffset")
	queue, err := admitQueue(call, &fields)
	if err == nil && offset >= 0 { // A client that has read nothing yet may commit -1.
		_, err = h.broker.Commit(call, &forwardpb.CommitRequest{Queue: queue, Offset: uint64(offset)})
	}
	return nil, err
}

func (h handlers) first(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	queue, err := h.describe(call, &fields, nil)
	return offsetReply(queue.GetFirst()), err
}

func (h handlers) end(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	queue, err := h.describe(call, &fields, nil)
	return offsetReply(queue.GetEnd()), err
}

// search finds the first message at or after a time or, for the upper boundary, the last one at or before it.
func (h handlers) search(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	from, upper := fields.Int64("timestamp"), strings.EqualFold(call.Request.Fields.Get("boundaryType"), "upper")
	if upper && from < math.MaxInt64 {
		from++
	}
	queue, err := h.describe(call, &fields, &from)
	if upper && queue.GetFound() > queue.GetFirst() {
		queue.Found--
	}
	return offsetReply(queue.GetFound()), err
}

// describe reads the queue that a call names with no group, after the call's other fields.
func (h handlers) describe(call *serve.Call, fields *remoting.FieldReader, fromMs *int64) (*forwardpb.QueueState, error) {
	request := &forwardpb.QueuesRequest{Topic: call.Namespace.Topic(fields.Text("topic")), Queue: new(fields.Uint32("queueId")), FromMs: fromMs}
	if err := fields.Err(); err != nil {
		return nil, err
	}
	need := access.Any().Topic(request.Topic)
	if group, isRetries := strings.CutPrefix(request.Topic, remoting.RetryPrefix); isRetries {
		request.Topic, request.Group, need = "", group, access.Any().Group(group)
	}
	if _, err := call.Admit(need); err != nil {
		return nil, err
	}
	list, err := h.broker.Queues(call, request)
	if err != nil {
		return nil, err
	}
	return list.Queues[0], nil
}

func offsetReply(offset uint64) *remoting.Frame { return serve.Reply(nil, "offset", format(offset)) }
