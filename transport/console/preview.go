package console

import (
	"bytes"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/inflate"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	previewTextBytes   = 8 << 10
	previewBinaryBytes = 512
)

// preview is the start of a body: Text, or else Bytes.
type preview struct {
	// Size is the stored size of the body.
	Size  int    `json:"size"`
	Text  string `json:"text,omitempty"`
	Bytes []byte `json:"bytes,omitempty"`
	// Cut is true if the body was truncated, and Inflated if it was decompressed.
	Cut      bool   `json:"cut"`
	Inflated bool   `json:"inflated"`
	Whole    []byte `json:"whole,omitempty"`
}

func previewOf(message *apipb.Message) preview {
	p, body := preview{Size: len(message.Body)}, message.Body
	if message.Gzip {
		if plain, err := inflate.Start(body, previewTextBytes+1); err == nil {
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
