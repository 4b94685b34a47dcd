// Package inflate undoes a sender's compression of a body, for showing it. It has
// no state.
package inflate

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
)

// Start returns no more than the first most bytes, however far the body would expand.
// It takes zlib too, which some clients send under gzip's name.
func Start(body []byte, most int64) ([]byte, error) {
	var plain bytes.Buffer
	err := Copy(&plain, body, most)
	return plain.Bytes(), err
}

// Copy writes what Start returns.
func Copy(to io.Writer, body []byte, most int64) error {
	var plain io.Reader
	plain, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		if plain, err = zlib.NewReader(bytes.NewReader(body)); err != nil {
			return err
		}
	}
	_, err = io.Copy(to, io.LimitReader(plain, most))
	return err
}
