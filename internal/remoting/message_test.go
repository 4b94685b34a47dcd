package remoting

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var stored = Message{
	Topic: "t", Queue: 1, Flag: 2, QueueOffset: 3, PhysicalOffset: 4, SysFlag: Compressed | Zlib, BornMs: 5, BornHost: netip.MustParseAddrPort("127.0.0.1:6"),
	StoreMs: 7, StoreHost: netip.MustParseAddrPort("127.0.0.2:8"), ReconsumeTimes: 9, PreparedOffset: 10, Body: []byte("123456789"), Properties: NewProperties("k", "v"),
}

func TestRecordBytes(t *testing.T) {
	// The CRC is the standard check value, less its top bit.
	want := "00000069 daa320a7 4bf43926 00000001 00000002 0000000000000003 0000000000000004 00000301 0000000000000005 7f00000100000006 " +
		"0000000000000007 7f00000200000008 00000009 000000000000000a 00000009 313233343536373839 01 74 0004 6b017602"
	if got, err := stored.Append(nil); err != nil || hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
		t.Errorf("got %x, %v", got, err)
	}
	if id := stored.OffsetID(); id != "7F000002000000080000000000000004" {
		t.Errorf("the offset id is %s", id)
	}
}

func TestRecordsReadBack(t *testing.T) {
	wide, long := stored, stored
	wide.BornHost, wide.StoreHost, long.Topic = netip.MustParseAddrPort("[::1]:6"), netip.MustParseAddrPort("[fd00::2]:8"), strings.Repeat("t", 200)
	want := []Message{stored, wide, long}
	var data []byte
	for _, message := range want {
		before := len(data)
		if data, _ = message.Append(data); len(data)-before != message.Size() {
			t.Errorf("a record of size %d took %d bytes", message.Size(), len(data)-before)
		}
		if host, offset, err := ParseOffsetID(message.OffsetID()); err != nil || host != message.StoreHost || offset != 4 {
			t.Errorf("%s read back as %v, %d, %v", message.OffsetID(), host, offset, err)
		}
	}
	if got, err := ParseMessages(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := ParseMessages(data[:len(data)-1]); err == nil || len(got) != 2 {
		t.Errorf("with the last cut short: %d, %v", len(got), err)
	}
	if _, err := ParseMessages(bytes.Replace(data, []byte("1234"), []byte("1235"), 1)); err == nil || !strings.Contains(err.Error(), "CRC") {
		t.Errorf("with a changed body: %v", err)
	}
	long.Properties = Properties(make([]byte, PropertiesBytes+1))
	if got, err := long.Append(nil); err == nil || len(got) > 0 {
		t.Errorf("with too many properties: %d bytes, %v", len(got), err)
	}
}

func TestPropertiesAreReadAsJavaDoes(t *testing.T) {
	got := Properties("a\x011\x02empty\x01\x02\x01nameless\x02bare\x02a\x012\x02last\x01x\x01y").Map()
	if want := map[string]string{"a": "2", "last": "x\x01y"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestDelayLevelsAndReleases(t *testing.T) {
	for level, want := range map[int]time.Duration{-1: 0, 0: 0, 1: time.Second, 5: time.Minute, 14: 10 * time.Minute, 18: 2 * time.Hour, 99: 2 * time.Hour} {
		if got := DelayOf(level); got != want {
			t.Errorf("level %d is %s", level, got)
		}
	}
	for version, want := range map[int]string{-5: "", 212: "", 213: "4.0.0", 409: "4.9.8", 475: "5.3.1", 515: "5.5.1", 1 << 30: ""} {
		if got := Release(version); got != want {
			t.Errorf("version %d is %q", version, got)
		}
	}
}

func TestBatchIsBounded(t *testing.T) {
	item := BatchItem{Body: []byte("b")}.Append(nil)
	if items, err := ParseBatch(bytes.Repeat(item, limits.ClientBatch)); err != nil || len(items) != limits.ClientBatch {
		t.Errorf("got %d, %v", len(items), err)
	}
	if _, err := ParseBatch(bytes.Repeat(item, limits.ClientBatch+1)); fault.CodeOf(err) != apipb.Code_REQUEST_TOO_LARGE {
		t.Error(err)
	}
}

func TestInflateIsWholeAndBounded(t *testing.T) {
	plain := bytes.Repeat([]byte("ferry "), 50_000)
	for _, codec := range []SysFlag{0, Zlib, LZ4, Zstandard} {
		packed, err := Deflate(plain, codec)
		if err != nil {
			t.Fatal(err)
		}
		for _, cut := range []int{0, 3, 7, len(packed) / 2, len(packed) - 9, len(packed) - 1} {
			if got, err := Inflate(packed[:cut], Compressed|codec, len(plain)); err == nil {
				t.Errorf("codec %#x: %d of %d bytes inflated to %d", codec, cut, len(packed), len(got))
			}
		}
		if _, err := Inflate(packed, Compressed|codec, len(plain)-1); fault.CodeOf(err) != apipb.Code_BODY_TOO_LARGE {
			t.Errorf("codec %#x, over the limit: %v", codec, err)
		}
		if got, err := Inflate(packed, Compressed|codec, len(plain)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("codec %#x: %d bytes, %v", codec, len(got), err)
		}
	}
}

func TestSignaturesOfEachClient(t *testing.T) {
	// These are HMAC-SHA1, under "secret", of "annGtordersbody" and "anntokGtordersbody".
	const plain, withToken = "sRcxaIYVWO95oJKL/dm5ucWYZd4=", "D5AeO4bnNVceU2WC4sIUoNJK5tQ="
	request := func(signature string, more ...string) *Frame {
		return NewFrame(10, []byte("body"), append([]string{"topic", "orders", "group", "Gt", FieldAccessKey, "ann", FieldSignature, signature}, more...)...)
	}
	for name, signed := range map[string]*Frame{
		"no token": request(plain), "Java's token": request(withToken, FieldSecurityToken, "tok"), "Go's token": request(plain, FieldSecurityToken, "tok"),
		"Java's binary header": request(plain, "topic", "orders"), "an old look-up": request(plain, "_UNIQUE_KEY_QUERY", "true"),
	} {
		if !signed.SignedWith("secret") || signed.SignedWith("other") {
			t.Errorf("%s: wrong verdict", name)
		}
		if signed.Body[0]++; signed.SignedWith("secret") {
			t.Errorf("%s: another body passes", name)
		}
	}
	if request(plain, FieldNamespace, "prod").SignedWith("secret") || request("").SignedWith("secret") {
		t.Error("an added field, or no signature, passes")
	}
}

func FuzzMessages(f *testing.F) {
	record, _ := stored.Append(nil)
	f.Add(record)
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, err := ParseMessages(data)
		if err != nil {
			refusal(t, err)
		}
		for _, message := range messages {
			var back Message
			if written, err := message.Append(nil); err == nil {
				if _, err := back.Parse(written); err != nil || !reflect.DeepEqual(back, message) {
					t.Fatalf("%+v read back as %+v, %v", message, back, err)
				}
			}
		}
	})
}

func FuzzBatch(f *testing.F) {
	f.Add(BatchItem{Flag: 1, Body: []byte("b"), Properties: "k\x01v"}.Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := ParseBatch(data)
		if err != nil {
			refusal(t, err)
			return
		}
		var written []byte
		for _, item := range items {
			written = item.Append(written)
		}
		if back, err := ParseBatch(written); err != nil || len(written) != len(data) || !reflect.DeepEqual(back, items) {
			t.Fatalf("%+v read back as %+v, %v", items, back, err)
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add("a\x01b\x02c\x01d")
	f.Add(stored.OffsetID())
	f.Fuzz(func(t *testing.T, text string) {
		if properties := Properties(text).Map(); !reflect.DeepEqual(PropertiesOf(properties).Map(), properties) {
			t.Fatalf("%q does not read back", properties)
		}
		if host, offset, err := ParseOffsetID(text); err != nil {
			refusal(t, err)
		} else if again, same, err := ParseOffsetID(OffsetID(host, offset)); err != nil || again != host || same != offset {
			t.Fatalf("%s does not read back: %v", text, err)
		}
	})
}

func FuzzInflate(f *testing.F) {
	for _, codec := range []SysFlag{Zlib, LZ4, Zstandard} {
		packed, _ := Deflate(bytes.Repeat([]byte("ab"), 100), codec)
		f.Add(packed, int32(codec))
	}
	f.Fuzz(func(t *testing.T, body []byte, flags int32) {
		if plain, err := Inflate(body, SysFlag(flags)|Compressed, 1000); err != nil {
			refusal(t, err)
		} else if len(plain) > 1000 {
			t.Fatalf("inflated to %d bytes", len(plain))
		}
	})
}
