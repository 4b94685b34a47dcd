package console

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	previewTextBytes   = 8 << 10
	previewBinaryBytes = 512
)

// preview is the start of a body: Text, or else Bytes.
type preview struct {
	// Size is as stored.
	Size  int    `json:"size"`
	Text  string `json:"text,omitempty"`
	Bytes []byte `json:"bytes,omitempty"`
	// Cut says that more follows, and Inflated that the sender's compression was undone.
	Cut      bool   `json:"cut"`
	Inflated bool   `json:"inflated"`
	Whole    []byte `json:"whole,omitempty"`
}

func previewOf(message *apipb.Message) preview {
	p, body := preview{Size: len(message.Body)}, message.Body
	if message.Gzip {
		if plain, err := inflateStart(body); err == nil {
			body, p.Inflated = plain, true
		}
	}
	end := min(len(body), previewTextBytes)
	for end < len(body) && end > previewTextBytes-utf8.UTFMax && !utf8.RuneStart(body[end]) {
		end--
	}
	if start := body[:end]; utf8.Valid(start) && bytes.IndexByte(start, 0) < 0 {
		p.Text, p.Cut = string(start), end < len(body)
	} else {
		p.Bytes, p.Cut = body[:min(len(body), previewBinaryBytes)], len(body) > previewBinaryBytes
	}
	return p
}

// inflateStart stops just past what a preview shows, however far the body would
// expand. Some clients send zlib and call it gzip.
func inflateStart(body []byte) ([]byte, error) {
	var plain io.Reader
	plain, err := gzip.NewReader(bytes.NewReader(body))
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		plain, err = zlib.NewReader(bytes.NewReader(body))
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(plain, previewTextBytes+1))
}
