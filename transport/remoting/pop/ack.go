package pop

import (
	"cmp"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// admitAnswer reads and authorizes a consumer's answer about one message.
func admitAnswer(call *serve.Call) (source, receipt, error) {
	fields := call.Read()
	topic, group := fields.Text("topic"), fields.Text("consumerGroup")
	lease, err := parseReceipt(fields.Text("extraInfo"))
	from := sourceOf(call, lease.poppedTopic(topic, group), group)
	if err = cmp.Or(fields.Err(), err); err == nil {
		_, err = call.Admit(from.need())
	}
	return from, lease, err
}

func (h *handlers) ack(call *serve.Call) (*remoting.Frame, error) {
	from, lease, err := admitAnswer(call)
	if err != nil {
		return nil, err
	}
	return nil, h.ackAll(call, from, []string{lease.handle})
}

// ackAll acks what it can, and returns the first refusal.
func (h *handlers) ackAll(call *serve.Call, from source, handles []string) (refusal error) {
	for chunk := range slices.Chunk(handles, limits.Batch) {
		response, err := h.broker.Ack(call, &apipb.AckRequest{Topic: from.topic, Group: from.group, Handles: chunk})
		if err != nil {
			return err
		}
		for _, result := range response.Results {
			refusal = cmp.Or(refusal, fault.Decode(result))
		}
	}
	return refusal
}

// ackBatch has an entry for each message, since a client merges only receipts with the same retry mark.
func (h *handlers) ackBatch(call *serve.Call) (*remoting.Frame, error) {
	var batch struct {
		Acks []struct {
			Group  string `json:"c"`
			Topic  string `json:"t"`
			Handle string `json:"r"`
		} `json:"acks"`
	}
	if err := call.JSON(&batch); err != nil {
		return nil, err
	} else if len(batch.Acks) == 0 || len(batch.Acks) > limits.ClientBatch {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "the batch has %d acks; send 1 to %d", len(batch.Acks), limits.ClientBatch)
	}
	var needs []access.Need
	handles := make(map[source][]string)
	for _, ack := range batch.Acks {
		from := sourceOf(call, ack.Topic, ack.Group)
		if handles[from] = append(handles[from], ack.Handle); len(handles[from]) == 1 {
			needs = append(needs, from.need())
		}
	}
	_, err := call.Admit(needs...)
	if err != nil {
		return nil, err
	}
	for from, handles := range handles {
		err = cmp.Or(err, h.ackAll(call, from, handles))
	}
	return nil, err
}

// postpone is how a consumer fails a message, with the delay of its choice.
func (h *handlers) postpone(call *serve.Call) (*remoting.Frame, error) {
	from, lease, err := admitAnswer(call)
	fields := call.Read()
	lease.popMs, lease.invisibleMs = time.Now().UnixMilli(), fields.Int64("invisibleTime")
	switch err = cmp.Or(err, fields.Err()); {
	case err != nil:
	case lease.last:
		_, err = h.broker.DeadLetter(call, &apipb.DeadLetterRequest{Topic: from.topic, Group: from.group, Handle: lease.handle})
	default:
		_, err = h.broker.ChangeInvisible(call, &apipb.ChangeInvisibleRequest{
			Topic: from.topic, Group: from.group, Handle: lease.handle, InvisibleMs: lease.invisibleMs, Nack: true,
		})
	}
	if err != nil {
		return nil, err
	}
	reply := serve.Reply(nil)
	lease.setFields(reply)
	return reply, nil
}
