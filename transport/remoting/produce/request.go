package produce

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/remoting/convert"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// fieldNames are the names of a send's fields. The later request codes have short ones.
type fieldNames struct {
	group, topic, queue, sysFlag, born, flag, properties, reconsumes, mostReconsumes, batch string
}

var (
	longNames  = fieldNames{"producerGroup", "topic", "queueId", "sysFlag", "bornTimestamp", "flag", "properties", "reconsumeTimes", "maxReconsumeTimes", "batch"}
	shortNames = fieldNames{"a", "b", "e", "f", "g", "h", "i", "j", "l", "m"}
)

func namesOf(request *remoting.Frame) *fieldNames {
	if request.Code == remoting.SendMessage || request.Code == remoting.SendReply {
		return &longNames
	}
	return &shortNames
}

// header is what a send says beside its body.
type header struct {
	// topic is a whole name, and group is as the client gave it.
	topic, group string
	// queue is negative if the client leaves the choice to the broker.
	queue, flag int32
	sysFlag     remoting.SysFlag
	bornMs      int64
	properties  remoting.Properties
	batch       bool
}

func readHeader(call *serve.Call) (header, error) {
	f, names, fields := call.Read(), namesOf(&call.Request), call.Request.Fields
	h := header{
		topic: call.Namespace.Topic(f.Text(names.topic)), group: fields.Get(names.group),
		queue: f.Int32Or(names.queue, -1), flag: f.Int32Or(names.flag, 0), sysFlag: remoting.SysFlag(f.Int32Or(names.sysFlag, 0)),
		bornMs: f.Int64Or(names.born, 0), properties: remoting.Properties(fields.Get(names.properties)),
		batch: call.Request.Code == remoting.SendBatch || f.Bool(names.batch),
	}
	return h, f.Err()
}

// readMessages leaves a compressed body as it is. group is the producer group of a transaction.
func readMessages(h header, body []byte, from string) (_ []*apipb.Message, group string, _ error) {
	if !h.batch {
		message, group, err := convert.Sent(h.properties, body)
		if err != nil {
			return nil, "", err
		}
		return []*apipb.Message{h.complete(message, h.flag, from)}, cmp.Or(group, h.group), nil
	}
	if h.sysFlag&remoting.Compressed != 0 {
		return nil, "", fault.New(apipb.Code_BAD_REQUEST, "the batch is marked as compressed; send it as it is, or its messages one by one")
	}
	items, err := remoting.ParseBatch(body)
	if err != nil {
		return nil, "", err
	}
	messages, labels := make([]*apipb.Message, len(items)), 0
	for i, item := range items {
		message, _, err := convert.Sent(item.Properties, item.Body)
		if err != nil {
			return nil, "", limits.InBatch(err, i, len(items))
		}
		// These take far more memory than their part of the frame, which is all that has been reserved.
		if labels += len(message.Keys) + len(message.Properties); labels > limits.RequestItems {
			return nil, "", fault.New(apipb.Code_REQUEST_TOO_LARGE, "the batch has over %d keys and properties, which is the limit; split it", limits.RequestItems)
		}
		// As in RocketMQ. No client could end such a transaction.
		message.Transactional, message.CheckAfterMs = false, nil
		messages[i] = h.complete(message, item.Flag, from)
	}
	return messages, "", nil
}

func (h *header) complete(message *apipb.Message, flag int32, from string) *apipb.Message {
	message.Flag, message.BornMs, message.BornHost, message.SendId = flag, max(h.bornMs, 0), from, rand.Uint64()|1
	if h.queue >= 0 {
		message.Queue = new(uint32(h.queue))
	}
	if message.Id == "" {
		message.Id = newMessageID()
	}
	return message
}

// newMessageID has the form of a client's. Its digits for the time are 0, since mqadmin
// searches for a message only from that time on.
func newMessageID() string {
	return fmt.Sprintf("%016X%04X00000000%04X", rand.Uint64(), rand.N(1<<16), rand.N(1<<16))
}
