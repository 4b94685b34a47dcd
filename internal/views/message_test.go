package views

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"io"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestCompressedBodiesAreShownPlain(t *testing.T) {
	view := func(writer func(io.Writer) io.WriteCloser, plain string) Message {
		var body bytes.Buffer
		compressor := writer(&body)
		_, _ = io.WriteString(compressor, plain)
		_ = compressor.Close()
		return NewMessage(&apipb.Delivery{Message: &apipb.Message{Body: body.Bytes(), Gzip: true}})
	}
	asGzip := func(w io.Writer) io.WriteCloser {
		fast, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		return fast
	}
	asZlib := func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }
	for _, got := range []Message{view(asGzip, "hello"), view(asZlib, "hello")} {
		if got.Body == nil || *got.Body != "hello" || got.Compressed {
			t.Errorf("got %+v", got)
		}
	}
	if got := view(asGzip, strings.Repeat("x", maxInflatedBytes+1)); !got.Compressed || got.BodyBase64 == "" {
		t.Error("a body over the limit was inflated")
	}
}

func TestAPreviewIsTheStartOfABody(t *testing.T) {
	for _, test := range []struct {
		body, text, binary string
		cut                bool
	}{
		{body: "abcde", text: "abcde"},
		{body: "abcdef", text: "abcde", cut: true},
		{body: "ab😀", text: "ab", cut: true},
		{body: strings.Repeat("\x80", 9), binary: "gICAgIA=", cut: true},
	} {
		got := newPreview(&apipb.Delivery{Message: &apipb.Message{Body: []byte(test.body)}}, 5)
		if *cmp.Or(got.Body, new("")) != test.text || got.BodyBase64 != test.binary || got.BodyCut != test.cut || got.BodyBytes != len(test.body) {
			t.Errorf("%q gave %+v", test.body, got)
		}
	}
}

func TestTheCostOfABodyCoversItsInflatedAndEscapedForm(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(make([]byte, 1<<16))
	_ = packer.Close()
	if cost := BodyCost(&apipb.Message{Body: packed.Bytes(), Gzip: true}); cost < len(`\u0000`)<<16 {
		t.Errorf("the cost is %d", cost)
	}
}
