package remoting

import (
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

type stats struct {
	Note    string           `json:"note"`
	Offsets QueueMap[int64]  `json:"offsetTable"`
	Hosts   map[int64]string `json:"hosts"`
}

func TestObjectsAsKeys(t *testing.T) {
	// The note imitates the mark of an object key.
	value := stats{Note: `{"\u007b`, Offsets: QueueMap[int64]{{"b", 1, `t"`}: 7, {"b", 0, `t"`}: 5}, Hosts: map[int64]string{0: "h:1"}}
	want := `{"note":"{\"\\u007b","offsetTable":{{"brokerName":"b","queueId":0,"topic":"t\""}:5,{"brokerName":"b","queueId":1,"topic":"t\""}:7},"hosts":{"0":"h:1"}}`
	data, err := Marshal(value)
	if err != nil || string(data) != want {
		t.Fatalf("got %s, %v\nwant %s", data, err, want)
	}
	var back stats
	if err := Unmarshal([]byte(strings.Replace(want, `"0":`, "\n\t0 :", 1)), &back); err != nil || !reflect.DeepEqual(back, value) {
		t.Fatalf("got %+v, %v", back, err)
	}
}

func TestJSONIsBounded(t *testing.T) {
	var into any
	if err := Unmarshal([]byte(strings.Repeat("[", JSONDepth)+strings.Repeat("]", JSONDepth)), &into); err != nil {
		t.Fatal(err)
	}
	for _, opening := range []string{"[", "{", `{"a":`} {
		if err := Unmarshal([]byte(strings.Repeat(opening, 1<<20)), &into); err == nil || !strings.Contains(err.Error(), "nests deeper") {
			t.Errorf("%s: %v", opening, err)
		}
	}
	many := []byte("[" + strings.Repeat("{},", limits.RequestParts) + "{}]")
	if err := UnmarshalRequest(many, &into); fault.CodeOf(err) != apipb.Code_REQUEST_TOO_LARGE {
		t.Errorf("a request with too many objects: %v", err)
	}
}

func TestRouteAsRocketMQWritesIt(t *testing.T) {
	var route Route
	err := Unmarshal([]byte(`{"brokerDatas":[{"brokerAddrs":{0:"[::1]:1",1:"b:2"},"brokerName":"a","cluster":"c","enableActingMaster":false}],`+
		`"filterServerTable":{},"queueDatas":[{"brokerName":"a","perm":4,"readQueueNums":2,"topicSysFlag":0,"writeQueueNums":3}]}`), &route)
	if err != nil || route.Master("a") != "[::1]:1" || len(route.Readable("t")) != 2 || len(route.Writable("t")) != 0 {
		t.Fatalf("got %+v, %v", route, err)
	}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t"}:5},"hosts":{0:"h",-1:"\""}}`))
	f.Add([]byte(`{{{:}:]:"\`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second stats
		if err := UnmarshalRequest(data, &first); err != nil {
			refusal(t, err)
			return
		}
		written, err := Marshal(first)
		if err != nil {
			t.Fatal(err)
		}
		if err := Unmarshal(written, &second); err != nil || second.Note != first.Note || len(second.Offsets) != len(first.Offsets) {
			t.Fatalf("%s read back as %+v, %v", written, second, err)
		}
	})
}

// refusal fails unless an error blames the input.
func refusal(t *testing.T, err error) {
	t.Helper()
	if code := fault.CodeOf(err); code != apipb.Code_BAD_REQUEST && code != apipb.Code_REQUEST_TOO_LARGE && code != apipb.Code_BODY_TOO_LARGE {
		t.Fatalf("got %v: %v, want a refusal", code, err)
	}
}

// Quoting a control character takes six bytes.
func TestARequestCannotGrowByItsBareKeys(t *testing.T) {
	key := "a" + strings.Repeat("\x01", 1000) + "a:1,"
	if err := UnmarshalRequest([]byte("{"+strings.Repeat(key, 1000)+"0:1}"), &struct{}{}); err == nil || !strings.Contains(err.Error(), "keys that are not strings") {
		t.Errorf("got %v", err)
	}
}
