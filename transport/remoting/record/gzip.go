package record

import (
	"bytes"
	"encoding/binary"
	"hash/adler32"
	"io"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/remoting"
)

// inflatedBytes bounds the work of checking a body, and what a client is asked to inflate.
const inflatedBytes = 16 * limits.BodyBytes

// asZlib returns a body that a gRPC sender marked as gzip, in zlib's framing. The two share their
// compressed stream, so a reply is no larger than what was stored, however far its bodies inflate.
// The whole body is checked, since Java drops the rest of a reply after one that it cannot inflate.
func asZlib(body []byte) (_ []byte, framed bool) {
	source := bytes.NewReader(body)
	plain, err := gzip.NewReader(source)
	if err != nil { // Some clients send zlib under gzip's name.
		_, err := remoting.InflateTo(io.Discard, body, remoting.Zlib, inflatedBytes)
		return body, err == nil
	}
	const trailerBytes = 8
	start, sum := len(body)-source.Len(), adler32.New()
	plain.Multistream(false)
	switch {
	case !copyAll(sum, plain):
		return nil, false
	case source.Len() > 0:
		return recompress(body)
	}
	return slices.Concat([]byte{0x78, 0x9c}, body[start:len(body)-trailerBytes], binary.BigEndian.AppendUint32(nil, sum.Sum32())), true
}

// recompress is for a body of several gzip members, which zlib cannot frame.
func recompress(body []byte) (_ []byte, framed bool) {
	plain, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, false
	}
	packed := &boundedBuffer{room: 2*len(body) + overhead}
	to := zlib.NewWriter(packed)
	framed = copyAll(to, plain) && to.Close() == nil
	return packed.data, framed
}

func copyAll(to io.Writer, plain io.Reader) bool {
	size, err := io.Copy(to, io.LimitReader(plain, inflatedBytes+1))
	return err == nil && size <= inflatedBytes
}

type boundedBuffer struct {
	data []byte
	room int
}

func (b *boundedBuffer) Write(more []byte) (int, error) {
	if len(b.data)+len(more) > b.room {
		return 0, io.ErrShortWrite
	}
	b.data = append(b.data, more...)
	return len(more), nil
}
