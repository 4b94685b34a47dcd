package remoting

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Queue is a queue as JSON bodies name it.
type Queue struct {
	Broker string `json:"brokerName"`
	ID     int32  `json:"queueId"`
	Topic  string `json:"topic"`
}

// Compare orders queues as clients do.
func (q Queue) Compare(other Queue) int {
	return cmp.Or(cmp.Compare(q.Topic, other.Topic), cmp.Compare(q.Broker, other.Broker), cmp.Compare(q.ID, other.ID))
}

// QueueMap is a map that RocketMQ writes with an object as each key. It works with this package's Marshal and Unmarshal.
type QueueMap[V any] map[Queue]V

// objectKeyMark starts a string that Marshal replaces by its content. No other string can start so,
// since the encoder never escapes a brace.
const objectKeyMark = `"\u007b`

// MarshalJSONTo writes each key as a marked string.
func (m QueueMap[V]) MarshalJSONTo(to *jsontext.Encoder) error {
	if err := to.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, queue := range slices.SortedFunc(maps.Keys(m), Queue.Compare) {
		object, err := json.Marshal(queue, jsontext.AllowInvalidUTF8(true))
		if err != nil {
			return err
		}
		key := append([]byte(objectKeyMark), appendQuoted(nil, string(object))[len(`"{`):]...)
		if err := cmp.Or(to.WriteValue(key), json.MarshalEncode(to, m[queue])); err != nil {
			return err
		}
	}
	return to.WriteToken(jsontext.EndObject)
}

// UnmarshalJSONFrom reads keys that Unmarshal has quoted.
func (m *QueueMap[V]) UnmarshalJSONFrom(from *jsontext.Decoder) error {
	var quoted map[string]V
	if err := json.UnmarshalDecode(from, &quoted); err != nil {
		return err
	}
	*m = make(QueueMap[V], len(quoted))
	for key, value := range quoted {
		var queue Queue
		if err := Unmarshal([]byte(key), &queue); err != nil {
			return err
		}
		(*m)[queue] = value
	}
	return nil
}
