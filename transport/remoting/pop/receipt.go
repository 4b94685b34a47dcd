package pop

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// receipt is a message's POP_CK, which its client returns as extraInfo. It has eight words:
//
//	RocketMQ  start offset  pop time  invisible time  revive queue  retry mark  broker  queue  offset
//	Ferry     offset        pop time  invisible time  last attempt  handle      broker  0      offset
//
// A batch ack returns only some of the words, and the retry mark is the only text among them.
// Clients take any mark but 1 and 2 to mean the message's own topic.
type receipt struct {
	offset             uint64
	popMs, invisibleMs int64
	// last says that the consumer does not want the message again if it fails.
	last   bool
	handle string
}

const receiptWords = 8

func (r receipt) String() string {
	last := 0
	if r.last {
		last = 1
	}
	return fmt.Sprintf("%d %d %d %d %s %s 0 %[1]d", r.offset, r.popMs, r.invisibleMs, last, r.handle, serve.BrokerName)
}

// setFields adds what the replies to a pop and to a postponement share.
func (r receipt) setFields(reply *remoting.Frame) {
	reply.Fields.SetInt("popTime", r.popMs)
	reply.Fields.SetInt("invisibleTime", r.invisibleMs)
	reply.Fields.Set("reviveQid", "0")
}

// parseReceipt reads only the handle and the mark of a last attempt.
func parseReceipt(text string) (receipt, error) {
	words := strings.SplitN(text, " ", receiptWords+1)
	if len(words) != receiptWords || words[4] == "0" {
		return receipt{}, fault.New(apipb.Code_INVALID_HANDLE,
			"extraInfo %s is not from a pop of Ferry's; give the message's own %s, which stays valid when its invisible time changes",
			fault.Quote(text), remoting.PropertyPopHandle)
	}
	return receipt{last: words[3] == "1", handle: words[4]}, nil
}
