package produce

import (
	"strconv"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/queuemap"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// noOffset is the offset of a message that is not in its topic yet. 0 would name another message.
const noOffset = -1

// send is one checked request, whose messages are stored together or not at all.
type send struct {
	call     *serve.Call
	caller   access.Caller
	topic    string
	messages []*apipb.Message
	// sender is set for a transaction: see broker.GroupSender.
	sender string
	// tried is the shard that it was last sent to.
	tried uint32
	queue int32
	bytes int
	batch bool
	// diverted says that it names another shard's queue than its client did.
	diverted bool
}

func (s *send) fail(to store, err error) {
	if fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN && !s.call.Request.IsOneway() {
		to.Unanswered(s.tried, s.topic, s.messages)
	}
	s.call.Finish(nil, fault.HideHolder(err, s.caller.SeesHolder))
}

func (s *send) succeed(to store, receipts []*apipb.Receipt) {
	// A oneway send counts as answered: its application takes it as stored.
	if s.call.Request.IsOneway() {
		s.call.Finish(nil, nil)
		return
	}
	s.call.OnWritten(func(maybe bool) {
		if !maybe {
			to.Unanswered(s.tried, s.topic, s.messages)
		}
	})
	s.call.Finish(s.answer(receipts), nil)
}

func (s *send) answer(receipts []*apipb.Receipt) *remoting.Frame {
	ids := make([]byte, 0, 64)
	for i, receipt := range receipts {
		if i > 0 {
			ids = append(ids, ',')
		}
		offset := int64(noOffset)
		if receipt.Placement != nil {
			offset = int64(queuemap.PhysicalOffset(s.tried, receipt.Placement.TopicOffset))
		} else if receipt.Offset != nil && s.messages[i].LiteTopic == "" {
			offset = int64(queuemap.PhysicalOffset(s.tried, *receipt.Offset))
		}
		ids = remoting.AppendOffsetID(ids, s.call.Conn.Host(), offset)
	}
	first, queue, queueOffset := receipts[0], max(s.queue, 0), int64(noOffset)
	if place := first.Placement; place != nil {
		queue, queueOffset = int32(place.Queue), int64(place.QueueOffset)
	}
	reply := stored(string(ids), queue, queueOffset)
	switch {
	case first.TransactionId != "":
		reply.Fields.Set("transactionId", transactionID(first.TransactionId, s.topic, s.call.Conn))
	case first.Handle != "" && first.Offset == nil && !s.batch:
		topic, _ := s.call.Namespace.ShownTopic(s.topic)
		reply.Fields.Set("recallHandle", recallHandle(topic, first))
	}
	return reply
}

// stored is the success of any kind of send. Go traces a send only if its reply says so.
func stored(offsetIDs string, queue int32, queueOffset int64) *remoting.Frame {
	return serve.Reply(nil, "msgId", offsetIDs, "queueId", strconv.Itoa(int(queue)), "queueOffset", strconv.FormatInt(queueOffset, 10), remoting.PropertyTraceOn, "true")
}
