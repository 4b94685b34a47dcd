package console

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func packed[Writer io.WriteCloser](text string, newWriter func(io.Writer) Writer) string {
	var buffer bytes.Buffer
	writer := newWriter(&buffer)
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return buffer.String()
}

func TestAPreviewIsTheStartOfABody(t *testing.T) {
	full := strings.Repeat("a", previewTextBytes)
	for name, test := range map[string]struct {
		body string
		gzip bool
		want preview
	}{
		"text that just fits":      {body: full, want: preview{Text: full}},
		"one byte more":            {body: full + "a", want: preview{Text: full, Cut: true}},
		"a character on the limit": {body: full[3:] + "😀", want: preview{Text: full[3:], Cut: true}},
		"a zero byte":              {body: "a\x00", want: preview{Bytes: []byte("a\x00")}},
		"no start of a character":  {body: strings.Repeat("\x80", 9000), want: preview{Bytes: bytes.Repeat([]byte{0x80}, previewBinaryBytes), Cut: true}},
		"gzip":                     {body: packed(full+full, gzip.NewWriter), gzip: true, want: preview{Text: full, Cut: true, Inflated: true}},
		"zlib called gzip":         {body: packed("hi", zlib.NewWriter), gzip: true, want: preview{Text: "hi", Inflated: true}},
		"not compressed after all": {body: "hi", gzip: true, want: preview{Text: "hi"}},
	} {
		test.want.Size = len(test.body)
		if got := previewOf(&apipb.Message{Body: []byte(test.body), Gzip: test.gzip}); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %.40v", name, got)
		}
	}
}
