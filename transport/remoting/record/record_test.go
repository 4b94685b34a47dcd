package record

import (
	"bytes"
	"compress/gzip"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

var host = netip.MustParseAddrPort("127.0.0.1:8081")

func read(t *testing.T, w Writer, delivery *apipb.Delivery, extra ...string) (record remoting.Message) {
	t.Helper()
	data, err := w.Append(nil, delivery, extra...)
	if err == nil {
		_, err = record.Parse(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func TestARetryShowsTheWholeMessage(t *testing.T) {
	got := read(t, Writer{Namespace: "prod", StoreHost: host, RetryGroup: "prod%billing", WithOffset: true}, &apipb.Delivery{
		Topic: "prod%orders", StoredMs: 20, VisibleMs: 30, Attempt: 3, Placement: &apipb.Placement{Queue: 1, QueueOffset: 2, TopicOffset: 255},
		Message: &apipb.Message{
			Id: "id", Body: []byte("b"), Tag: "paid", Keys: []string{"k1", "k2"}, MessageGroup: "g", Flag: 7, BornMs: 10, BornHost: "[::1]:5", DueMs: new(int64(29)), TraceContext: "trace",
			Properties: map[string]string{"colour": "red", "__FERRY_OFFSET": "1", "CLUSTER": "forged", "POP_CK": "forged"},
		},
	}, "POP_CK", "handle")
	wantProperties := map[string]string{
		"UNIQ_KEY": "id", "TAGS": "paid", "KEYS": "k1 k2", "__SHARDINGKEY": "g", "TIMER_DELIVER_MS": "29", "TRACE_CONTEXT": "trace", "colour": "red", "POP_CK": "handle",
		"CLUSTER": "DefaultCluster", "MSG_REGION": "DefaultRegion", "RETRY_TOPIC": "orders", "ORIGIN_MESSAGE_ID": "7F00000100001F9100000000000000FF", "__FERRY_OFFSET": "255",
	}
	if !reflect.DeepEqual(got.Properties.Map(), wantProperties) {
		t.Errorf("got %q", got.Properties.Map())
	}
	want := remoting.Message{
		Topic: "%RETRY%billing", Queue: 1, Flag: 7, QueueOffset: 2, PhysicalOffset: 255, BornMs: 10, BornHost: netip.MustParseAddrPort("[::1]:5"),
		StoreMs: 30, StoreHost: host, ReconsumeTimes: 2, Body: []byte("b"), Properties: got.Properties,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestADeadLetterNamesItsOrigin(t *testing.T) {
	got := read(t, Writer{Namespace: "prod"}, &apipb.Delivery{
		Topic: "%DLQ%prod%billing", Origin: &apipb.Origin{Topic: "prod%orders", Attempts: 17}, Message: &apipb.Message{Id: "id", BornHost: "laptop"},
	})
	properties := got.Properties.Map()
	if got.Topic != "%DLQ%billing" || got.ReconsumeTimes != 17 || properties["RETRY_TOPIC"] != "orders" || properties["DLQ_ORIGIN_TOPIC"] != "orders" ||
		properties["DLQ_ORIGIN_MESSAGE_ID"] != "id" || properties["__BORNHOST"] != "laptop" {
		t.Errorf("got %+v", got)
	}
}

func TestWhatDoesNotFitIsNamed(t *testing.T) {
	for omitted, message := range map[string]*apipb.Message{
		"trace-context": {Properties: map[string]string{"p": strings.Repeat("v", limits.PropertyBytes-1)}, TraceContext: strings.Repeat("t", limits.TraceBytes)},
		"keys":          {Keys: slices.Repeat([]string{"k"}, limits.PropertyBytes)},
		"born-host":     {BornHost: "h\x02UNIQ_KEY\x01forged"},
	} {
		message.Id = "id"
		got := read(t, Writer{}, &apipb.Delivery{Topic: "t", Message: message}).Properties.Map()
		if got[Omitted] != omitted || got["UNIQ_KEY"] != "id" || got["p"] != message.Properties["p"] {
			t.Errorf("%s: omitted %q, with the id %q", omitted, got[Omitted], got["UNIQ_KEY"])
		}
	}
}

func gzipped(plain []byte) []byte {
	var packed bytes.Buffer
	to, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	to.Name = "a name makes the header longer"
	_, _ = to.Write(plain)
	_ = to.Close()
	return packed.Bytes()
}

func TestGzipBecomesZlib(t *testing.T) {
	plain := bytes.Repeat([]byte("ferry "), 10_000)
	whole := gzipped(plain)
	zlib, _ := remoting.Deflate(plain, remoting.Zlib)
	for name, body := range map[string][]byte{"gzip": whole, "zlib": zlib, "two members": append(gzipped(plain[:99]), gzipped(plain[99:])...)} {
		got := read(t, Writer{}, &apipb.Delivery{Topic: "t", Message: &apipb.Message{Body: body, Gzip: true}})
		if inflated, err := remoting.Inflate(got.Body, got.SysFlag, len(plain)); err != nil || !bytes.Equal(inflated, plain) || len(got.Body) > 2*len(body) {
			t.Errorf("%s: %d bytes inflate to %d, %v", name, len(got.Body), len(inflated), err)
		}
	}
	for name, body := range map[string][]byte{"plain": plain, "cut short": whole[:len(whole)-1], "trailing bytes": append(slices.Clone(whole), 1)} {
		got := read(t, Writer{}, &apipb.Delivery{Topic: "t", Message: &apipb.Message{Body: body, Gzip: true}})
		if got.SysFlag != 0 || !bytes.Equal(got.Body, body) || got.Properties.Get(Encoding) != "gzip" {
			t.Errorf("%s: sysFlag %#x, properties %q", name, got.SysFlag, got.Properties)
		}
	}
}

func FuzzGzip(f *testing.F) {
	f.Add(gzipped([]byte("ferry")))
	f.Fuzz(func(t *testing.T, body []byte) {
		if zlib, framed := asZlib(body); framed {
			if _, err := remoting.Inflate(zlib, remoting.Compressed, inflatedBytes); err != nil {
				t.Fatal(err)
			}
		}
	})
}
