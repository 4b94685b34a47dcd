package remoting

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
)

// javaSend is laid out as fastjson writes a header.
const javaSend = `{"code":310,"extFields":{"a":"producers","b":"orders","c":"TBW102","d":"4","e":"3","f":"0","g":"1767217341000","h":"0",` +
	`"i":"UNIQ_KEY\u00017F00000100002A9F5B8E1F4C0000\u0002WAIT\u0001true\u0002TAGS\u0001paid","j":"0","k":"false","m":"false","n":"ferry"},` +
	`"flag":0,"language":"JAVA","opaque":12,"serializeTypeCurrentRPC":"JSON","version":475}`

func TestJSONHeaders(t *testing.T) {
	var frame Frame
	if err := frame.ParseHeader([]byte(javaSend), false); err != nil {
		t.Fatal(err)
	}
	if frame.Code != SendMessageV2 || frame.Opaque != 12 || frame.Language != "JAVA" || Properties(frame.Fields.Get("i")).Get(PropertyTag) != "paid" {
		t.Errorf("got %+v", frame)
	}
	err := frame.ParseHeader([]byte(` {"code":10, "language":1, "remark":null, "new":[{}], "extFields":{"queueId":3,"batch":true,"gone":null}}`+"\n"), false)
	if want := NewFields("queueId", "3", "batch", "true"); err != nil || frame.Language != "CPP" || !reflect.DeepEqual(frame.Fields, want) {
		t.Errorf("got %+v, %v", frame, err)
	}
	for _, bad := range []string{"", "[]", "{", `{"code":"x"}`, `{"code":{}}`, `{"opaque":4294967296}`, `{"extFields":{"a":{}}}`, `{"extFields":3}`, "{}{}",
		`{"x":` + strings.Repeat("[", 1000) + strings.Repeat("]", 1000) + "}", `{"extFields":{` + strings.Repeat(`"a":"",`, MostFields) + `"b":""}}`} {
		refusal(t, frame.ParseHeader([]byte(bad), false))
	}
}

func TestBinaryHeaderBytes(t *testing.T) {
	frame := &Frame{Code: 10, Language: "GO", Version: 317, Opaque: 7, Flag: FlagOneway, Remark: "r", Fields: NewFields("k", "vv"), Body: []byte("B"), Binary: true}
	want := "\x00\x00\x00\x24" + "\x01\x00\x00\x1f" + "\x00\x0a\x09\x01\x3d" + "\x00\x00\x00\x07\x00\x00\x00\x02" + "\x00\x00\x00\x01r" +
		"\x00\x00\x00\x09" + "\x00\x01k\x00\x00\x00\x02vv" + "B"
	if got := frame.Append(nil); string(got) != want {
		t.Fatalf("got %q\nwant %q", got, want)
	}
	for _, frame.Code = range []int{SendMessage, PopMessage} {
		if back, err := ReadFrame(bytes.NewReader(frame.Append(nil)), FrameBytes); err != nil || !reflect.DeepEqual(back, frame) {
			t.Errorf("got %+v, %v", back, err)
		}
	}
}

func TestFieldErrorsNameTheFirstBadField(t *testing.T) {
	fields := NewFields("queueId", "-1", "offset", "9").Read()
	if fields.Uint64("offset") != 9 || fields.Int32Or("most", 32) != 32 || fields.Err() != nil {
		t.Fatal(fields.Err())
	}
	fields.Uint32("queueId")
	fields.Text("topic")
	if want := `the header's field "queueId" is "-1"; give an integer from 0 to 2147483647`; fields.Err() == nil || fields.Err().Error() != want {
		t.Fatal(fields.Err())
	}
}

func FuzzFrame(f *testing.F) {
	for _, binary := range []bool{false, true} {
		f.Add((&Frame{Code: 11, Remark: "é\n", Fields: NewFields("a", "\x01", "", ""), Body: []byte("b"), Binary: binary}).Append(nil))
	}
	f.Add([]byte("\xff\xff\xff\xff\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := ReadFrame(bytes.NewReader(data), 1<<16)
		if err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				refusal(t, err)
			}
			return
		}
		// The first writing replaces what JSON cannot hold.
		once := frame.Append(nil)
		back, err := ReadFrame(bytes.NewReader(once), FrameBytes)
		if err != nil || back.Code != frame.Code || len(back.Fields) != len(frame.Fields) || !bytes.Equal(back.Append(nil), once) {
			t.Fatalf("%+v read back as %+v, %v", frame, back, err)
		}
	})
}

func FuzzCompactHeader(f *testing.F) {
	if !parseCompactHeader(new(Frame), javaSend) {
		f.Error("the Java client's header takes the slow path")
	}
	for _, seed := range []string{
		javaSend, `{"code":-0,"language":9,"remark":"é\"\\","extFields":{}}`, `{"code":01}`, `{"x":-}`, `{"x":1.5}`, `{"code":1,}`, `{"code":1}x`, `{"code":"7"}`,
		`{"extFields":{"\u0061":"\ud800","b":3}}`, `{"extFields":{"a":"\x"}}`, `{"extFields":"a"}`, "{\"remark\":\"\n\"}", "{\"remark\":\"\xff\"}", `{"remark":"\`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		var fast, general Frame
		if parseCompactHeader(&fast, header) {
			if err := parseAnyHeader(&general, []byte(header), header); err != nil || !reflect.DeepEqual(fast, general) {
				t.Fatalf("read %+v, not %+v, %v", fast, general, err)
			}
		}
	})
}

func BenchmarkParseJSONHeader(b *testing.B) {
	var frame Frame
	header := []byte(javaSend)
	b.ReportAllocs()
	for b.Loop() {
		if err := frame.ParseHeader(header, false); err != nil {
			b.Fatal(err)
		}
	}
}
