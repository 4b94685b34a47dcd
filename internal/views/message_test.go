package views

import (
	"bytes"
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
