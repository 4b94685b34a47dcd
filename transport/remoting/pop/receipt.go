package pop

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// receipt is a message's POP_CK, which its client returns as extraInfo. It has eight words:
//
//	RocketMQ  start offset  pop time  invisible time  revive queue  retry mark  broker  queue  offset
//	Ferry     offset        pop time  invisible time  flags         handle      broker  0      offset
//
// A batch ack returns only some of the words, and the retry mark is the only text among them.
// Clients take any mark but 1 and 2 to mean the message's own topic.
type receipt struct {
	offset             uint64
	popMs, invisibleMs int64
	// last says that the consumer does not want the message again if it fails.
	last bool
	// prefixed says that the topic, as it was popped, is in its group's namespace of the old kind.
	prefixed bool
	handle   string
}

const receiptWords = 8

const (
	flagLast = 1 << iota
	flagPrefixed
)

// prefixOf returns what may be a group's namespace of the old kind.
func prefixOf(group string) serve.Namespace {
	if prefix, _, found := strings.Cut(group, "%"); found {
		return serve.Namespace(prefix)
	}
	return ""
}

// isPrefixed takes the names as the client gave them.
func isPrefixed(topic, group string) bool {
	prefix := prefixOf(group)
	_, inside := prefix.ShownTopic(topic)
	return prefix != "" && inside
}

// poppedTopic restores the namespace that Java leaves out of an answer's topic, but not of its group.
func (r receipt) poppedTopic(topic, group string) string {
	if r.prefixed && !isPrefixed(topic, group) {
		return prefixOf(group).Topic(topic)
	}
	return topic
}

func (r receipt) String() string {
	flags := 0
	if r.last {
		flags |= flagLast
	}
	if r.prefixed {
		flags |= flagPrefixed
	}
	return fmt.Sprintf("%d %d %d %d %s %s 0 %[1]d", r.offset, r.popMs, r.invisibleMs, flags, r.handle, serve.BrokerName)
}

// setFields adds what the replies to a pop and to a postponement share.
func (r receipt) setFields(reply *remoting.Frame) {
	reply.Fields.SetInt("popTime", r.popMs)
	reply.Fields.SetInt("invisibleTime", r.invisibleMs)
	reply.Fields.Set("reviveQid", "0")
}

// parseReceipt reads only the handle and the flags.
func parseReceipt(text string) (receipt, error) {
	words := strings.SplitN(text, " ", receiptWords+1)
	if len(words) != receiptWords || words[4] == "0" {
		return receipt{}, fault.New(apipb.Code_INVALID_HANDLE,
			"extraInfo %s is not from a pop of Ferry's; give the message's own %s, which stays valid when its invisible time changes",
			fault.Quote(text), remoting.PropertyPopHandle)
	}
	flags, _ := strconv.ParseUint(words[3], 10, 64) // A word that is no number has no flag.
	return receipt{last: flags&flagLast != 0, prefixed: flags&flagPrefixed != 0, handle: words[4]}, nil
}
