package pull

import (
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// defaultReconsumeTimes is what a client sends if its application chose no limit. The group's limit then holds.
const defaultReconsumeTimes = 16

func (h handlers) sendBack(call *serve.Call) (*remoting.Frame, error) {
	request, err := decodeSendBack(call)
	if err == nil {
		_, err = call.Admit(access.Consume().Topic(request.Topic).Group(request.Group))
	}
	if err == nil {
		_, err = h.broker.SendBack(call, request)
	}
	// Go takes any reply as success. If its grant came back before its leases lapse, it would commit past the message.
	if serve.CodeOf(err) == remoting.NoPermission && call.Predates5("GO") {
		return nil, serve.HangUp(err)
	}
	return nil, err
}

func decodeSendBack(call *serve.Call) (*forwardpb.SendBackRequest, error) {
	fields := call.Read()
	level := fields.Int32Or("delayLevel", 0)
	request := &forwardpb.SendBackRequest{
		Topic: call.Namespace.Topic(fields.Text("originTopic")), Group: call.Namespace.Group(fields.Text("group")),
		TopicOffset: fields.Uint64("offset"), Dead: level < 0, ClientId: call.Conn.Client().ID,
	}
	if level > 0 {
		request.DelayMs = new(remoting.DelayOf(int(level)).Milliseconds())
	}
	if limit := fields.Int32Or("maxReconsumeTimes", defaultReconsumeTimes); limit != defaultReconsumeTimes && limit != -1 {
		request.MaxAttempts = uint32(max(limit, 0)) + 1
	}
	return request, fields.Err()
}
