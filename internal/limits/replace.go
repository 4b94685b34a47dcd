package limits

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The properties with which RocketMQ's clients set a message's replace and replace_key. They are
// never stored, so a consumer that sends a message on cancels nothing.
const (
	PropertyReplace    = "__FERRY_REPLACE"
	PropertyReplaceKey = "__FERRY_REPLACE_KEY"
)

// TakeReplace moves those properties into a message's fields.
func TakeReplace(message *apipb.Message) error {
	value, decided := message.Properties[PropertyReplace]
	if decided {
		word := strings.ToLower(strings.TrimSpace(value))
		if message.Replace = word == "true"; !message.Replace && word != "false" {
			return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is %s; give true or false, or name a key with %s",
				PropertyReplace, fault.Quote(value), PropertyReplaceKey)
		}
	}
	if key, given := message.Properties[PropertyReplaceKey]; given {
		if message.ReplaceKey = key; key == "" {
			return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is empty; give one of the message's keys", PropertyReplaceKey)
		} else if decided && !message.Replace {
			return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is false, and %s asks for a replace; leave one out", PropertyReplace, PropertyReplaceKey)
		}
	}
	DropReplace(message)
	return nil
}

// DropReplace deletes those properties.
func DropReplace(message *apipb.Message) {
	delete(message.Properties, PropertyReplace)
	delete(message.Properties, PropertyReplaceKey)
}

// Replaces reports whether a message asks to cancel a key's timers.
func Replaces(message *apipb.Message) bool {
	return message.GetReplace() || message.GetReplaceKey() != ""
}

// ReplacedKey returns the key whose timers a checked message cancels, or "".
func ReplacedKey(message *apipb.Message) string {
	if !message.Replace || len(message.Keys) == 0 {
		return message.ReplaceKey
	}
	return cmp.Or(message.ReplaceKey, message.Keys[0])
}

func checkReplace(message *apipb.Message) error {
	switch keys := message.Keys; {
	case !Replaces(message):
	case message.Transactional:
		return fault.New(apipb.Code_TYPE_CONFLICT, "a transaction cannot replace timers, since it cannot be delayed; have its consumer send the timer")
	case message.DueMs == nil && message.DelayMs == nil:
		return fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME,
			"the message replaces a key's timers, and has no delay or due time; give one, or only cancel them with `ferry timer cancel --key`")
	case len(keys) == 0:
		return fault.New(apipb.Code_ILLEGAL_KEY, "the message replaces a key's timers, and has no key; give one")
	case message.ReplaceKey != "":
		if !slices.Contains(keys, message.ReplaceKey) {
			return fault.New(apipb.Code_ILLEGAL_KEY, "the message replaces the timers of key %s, which is not among its keys; add it", fault.Quote(message.ReplaceKey))
		}
	// Another key may be a customer's or a tenant's, whose other timers must stay.
	case slices.ContainsFunc(keys, func(key string) bool { return key != keys[0] }):
		return fault.New(apipb.Code_ILLEGAL_KEY,
			"the message has %d keys, and can replace the timers of one; name it with --replace-key, replace_key or the property %s", len(keys), PropertyReplaceKey)
	}
	return nil
}
