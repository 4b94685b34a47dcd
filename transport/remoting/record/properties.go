package record

import (
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// omittedBytes is kept free for the property Omitted.
const omittedBytes = 96

// propertyList adds properties while they fit.
type propertyList struct {
	encoded []byte
	omitted []string
}

// add gives the kind of a property that does not fit, or cannot be encoded, to omitted.
func (p *propertyList) add(kind, name, value string) {
	switch {
	case value == "":
	case len(p.encoded)+len(name)+len(value)+2 <= remoting.PropertiesBytes-omittedBytes && !strings.Contains(value, "\x02") && !strings.ContainsAny(name, "\x01\x02"):
		p.encoded = remoting.AppendProperty(p.encoded, name, value)
	case len(p.omitted) == 0 || p.omitted[len(p.omitted)-1] != kind:
		p.omitted = append(p.omitted, kind)
	}
}

// properties adds a message's own to those that the reader needs, the most needed first.
func properties(own []byte, message *apipb.Message, hostName string) remoting.Properties {
	list := propertyList{encoded: own}
	list.add("tag", remoting.PropertyTag, message.Tag)
	list.add("message-group", remoting.PropertyMessageGroup, message.MessageGroup)
	list.add("lite-topic", propertyLiteTopic, message.LiteTopic)
	if message.Priority != nil {
		list.add("priority", propertyPriority, strconv.Itoa(int(*message.Priority)))
	}
	// A delay would apply again if the reader sent the message on. A time that has passed does not.
	if message.DueMs != nil {
		list.add("due", remoting.PropertyTimerDeliverMs, strconv.FormatInt(*message.DueMs, 10))
	}
	if len(message.Properties) > 0 {
		taken := remoting.Properties(list.encoded)
		for name, value := range message.Properties {
			// A gRPC sender may use any name, and must not steer an ack or a retry with one.
			if name != remoting.PropertyOffset && name != remoting.PropertyPopHandle && !has(taken, name) {
				list.add("properties", name, value)
			}
		}
	}
	list.add("keys", remoting.PropertyKeys, strings.Join(message.Keys, " "))
	list.add("trace-context", remoting.PropertyTraceContext, message.TraceContext)
	list.add("born-host", remoting.PropertyBornHost, hostName)
	return remoting.Properties(remoting.AppendProperty(list.encoded, Omitted, strings.Join(list.omitted, " ")))
}

func has(properties remoting.Properties, name string) bool {
	return strings.Contains(string(properties), name) && properties.Get(name) != ""
}
