package views

import (
	"cmp"
	"encoding/base64"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/inflate"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// maxInflatedBytes bounds decompression, against a compression bomb.
const maxInflatedBytes = 16 << 20

func (m *Message) setBody(message *apipb.Message, maxBody int) {
	body, preview := message.Body, maxBody > 0
	most := min(cmp.Or(maxBody, maxInflatedBytes), maxInflatedBytes)
	if message.Gzip {
		if plain, err := inflate.Start(body, int64(most)+1); err == nil && (preview || len(plain) <= most) {
			body = plain
		} else {
			m.Compressed = true
		}
	}
	if preview {
		m.BodyBytes, m.Gzip, m.BodyCut = len(message.Body), message.Gzip, len(body) > most
		body = cut(body, most)
	}
	if utf8.Valid(body) {
		m.Body = new(string(body))
	} else {
		m.BodyBase64 = base64.StdEncoding.EncodeToString(body)
	}
}

// cut keeps text from ending in half a character.
func cut(body []byte, most int) []byte {
	if len(body) <= most {
		return body
	}
	for end := most; end > max(most-utf8.UTFMax, 0); end-- {
		if utf8.RuneStart(body[end]) && utf8.Valid(body[:end]) {
			return body[:end]
		}
	}
	return body[:most]
}

// BodyCost estimates the memory that it takes to write a message's body as JSON.
func BodyCost(message *apipb.Message) int {
	var size jsonSize
	if !message.GetGzip() || inflate.Copy(&size, message.Body, maxInflatedBytes+1) != nil {
		_, _ = size.Write(message.GetBody())
	}
	// The text is copied once, and the encoder's buffer grows by doubling.
	return 2 * (size.plain + size.escaped)
}

type jsonSize struct{ plain, escaped int }

func (s *jsonSize) Write(data []byte) (int, error) {
	s.plain, s.escaped = s.plain+len(data), s.escaped+len(data)
	for _, b := range data {
		if b < ' ' {
			s.escaped += len(`u0000`)
		}
	}
	return len(data), nil
}
