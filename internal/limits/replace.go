package limits

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// These properties are never stored, so a consumer that sends a message on cancels nothing.
const (
	// PropertyReplace is how RocketMQ's clients set a message's replace.
	PropertyReplace = "__FERRY_REPLACE"
	// PropertyReplaceKey names the key to replace, by any protocol, and implies replace.
	PropertyReplaceKey = "__FERRY_REPLACE_KEY"
)

// TakeReplace checks both properties, and moves the first into its field.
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
		if key == "" {
			return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is empty; give one of the message's keys", PropertyReplaceKey)
		} else if decided && !message.Replace {
			return fault.New(apipb.Code_ILLEGAL_PROPERTY, "property %s is false, and %s asks for a replace; leave one out", PropertyReplace, PropertyReplaceKey)
		}
	}
	delete(message.Properties, PropertyReplace)
	return nil
}

// NameReplaceKey has a message replace one of its keys, unless that is empty. It copies the
// properties, which may be a caller's.
func NameReplaceKey(message *apipb.Message, key string) {
	if key != "" {
		properties := map[string]string{}
		maps.Copy(properties, message.Properties)
		properties[PropertyReplaceKey], message.Properties = key, properties
	}
}

// NamedReplaceKey returns the key that a message names, or "".
func NamedReplaceKey(message *apipb.Message) string {
	return message.GetProperties()[PropertyReplaceKey]
}

// StoredProperties returns a message's properties without the name of a key. It changes nothing.
func StoredProperties(message *apipb.Message) map[string]string {
	if _, named := message.Properties[PropertyReplaceKey]; !named {
		return message.Properties
	}
	properties := maps.Clone(message.Properties)
	delete(properties, PropertyReplaceKey)
	return properties
}

// DropReplace deletes both properties.
func DropReplace(message *apipb.Message) {
	delete(message.Properties, PropertyReplace)
	delete(message.Properties, PropertyReplaceKey)
}

// Replaces reports whether a message asks to cancel a key's timers.
func Replaces(message *apipb.Message) bool {
	return message.GetReplace() || NamedReplaceKey(message) != ""
}

// ReplacedKey returns the key whose timers a checked message cancels, or "".
func ReplacedKey(message *apipb.Message) string {
	if !message.Replace || len(message.Keys) == 0 {
		return NamedReplaceKey(message)
	}
	return cmp.Or(NamedReplaceKey(message), message.Keys[0])
}

func checkReplace(message *apipb.Message) error {
	switch keys, named := message.Keys, NamedReplaceKey(message); {
	case !Replaces(message):
	case message.Transactional:
		return fault.New(apipb.Code_TYPE_CONFLICT, "a transaction cannot replace timers, since it cannot be delayed; have its consumer send the timer")
	case message.DueMs == nil && message.DelayMs == nil:
		return fault.New(apipb.Code_ILLEGAL_DELIVERY_TIME,
			"the message replaces a key's timers, and has no delay or due time; give one, or only cancel them with `ferry timer cancel --key`")
	case len(keys) == 0:
		return fault.New(apipb.Code_ILLEGAL_KEY, "the message replaces a key's timers, and has no key; give one")
	case named != "":
		if !slices.Contains(keys, named) {
			return fault.New(apipb.Code_ILLEGAL_KEY, "the message replaces the timers of key %s, which is not among its keys; add it", fault.Quote(named))
		}
	// Another key may be a customer's or a tenant's, whose other timers must stay.
	case slices.ContainsFunc(keys, func(key string) bool { return key != keys[0] }):
		return fault.New(apipb.Code_ILLEGAL_KEY,
			"the message has %d keys, and can replace the timers of one; name it with --replace-key, replace_key or the property %s", len(keys), PropertyReplaceKey)
	}
	return nil
}
