package produce

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// noMessageID answers a recall that has no message id, such as a repeated one by key. The field is required.
const noMessageID = "00000000000000000000000000000000"

// recallHandle has RocketMQ's form, which the client decodes, with Ferry's handle in place of the message's id.
func recallHandle(topic string, receipt *apipb.Receipt) string {
	return base64.URLEncoding.EncodeToString(fmt.Appendf(nil, "v1 %s %s %d %s", topic, serve.BrokerName, receipt.GetDueMs(), receipt.Handle))
}

// innerHandle undoes recallHandle. Any other text is left for the broker to judge.
func innerHandle(text string) string {
	plain, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(text, "="))
	if parts := strings.SplitN(string(plain), " ", 5); err == nil && len(parts) == 5 && parts[0] == "v1" {
		return parts[4]
	}
	return text
}

// recall succeeds only if the timer will never fire.
func (h *handlers) recall(call *serve.Call) (*remoting.Frame, error) {
	f := call.Read()
	topic, handle := call.Namespace.Topic(f.Text("topic")), innerHandle(f.Text("recallHandle"))
	if err := f.Err(); err != nil {
		return nil, err
	}
	if _, err := call.Admit(access.Send().Topic(topic)); err != nil {
		return nil, err
	}
	response, err := h.broker.CancelTimers(call, &apipb.CancelRequest{Topic: topic, Handles: []string{handle}})
	if err != nil {
		return nil, err
	}
	result := response.Results[0]
	// The client traces a recall only if the reply names a region.
	return serve.Reply(nil, "msgId", cmp.Or(result.MessageId, noMessageID), remoting.PropertyRegion, "DefaultRegion"), fault.Decode(result.Fault)
}
