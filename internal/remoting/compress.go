package remoting

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// zstdWindow is the window of Zstandard's level 19, and twice the largest body.
const zstdWindow = 8 << 20

// Inflate returns a body as its sender's application gave it. That is body itself, unless flags say
// that it is compressed. It refuses one that is cut short, or inflates to more than most bytes.
func Inflate(body []byte, flags SysFlag, most int) ([]byte, error) {
	if flags&Compressed == 0 {
		return body, nil
	}
	plain := bytes.NewBuffer(make([]byte, 0, min(4*len(body), most)+bytes.MinRead))
	if _, err := InflateTo(plain, body, flags, most); err != nil {
		return nil, err
	}
	return plain.Bytes(), nil
}

// InflateTo writes a compressed body's plain form, and returns its size. With io.Discard it measures the body.
func InflateTo(to io.Writer, body []byte, flags SysFlag, most int) (int, error) {
	var size int64
	drain := func(plain io.Reader) (err error) {
		size, err = io.Copy(to, io.LimitReader(plain, int64(most)+1))
		return err
	}
	var name string
	var err error
	switch flags & codecBits {
	case 0, Zlib:
		name, err = "zlib", readZlib(body, drain)
	case LZ4:
		name, err = "LZ4", readLZ4(body, drain)
	case Zstandard:
		name, err = "Zstandard", readZstd(body, drain)
	default:
		return 0, unknownCodec(flags)
	}
	switch {
	case size > int64(most):
		return 0, fault.New(apipb.Code_BODY_TOO_LARGE, "the body inflates to more than %d bytes, which is the limit; store it elsewhere and send a reference", most)
	case len(body) == 0:
		return 0, malformed("the body is marked as compressed with %s, but is empty", name)
	case err != nil:
		return 0, malformed("the body is marked as compressed with %s, but cannot be inflated: %s", name, fault.Quote(err.Error()))
	}
	return int(size), nil
}

func unknownCodec(flags SysFlag) error {
	return malformed("the body's compression type is %d; use 1 for LZ4, 2 for Zstandard or 3 for zlib", flags&codecBits>>8)
}

// A decoder costs more to make than a usual body does to inflate.
var zlibReaders, zstdReaders sync.Pool

func readZlib(body []byte, drain func(io.Reader) error) (err error) {
	source := bytes.NewReader(body)
	defer source.Reset(nil)
	plain, pooled := zlibReaders.Get().(io.ReadCloser)
	if pooled {
		err = plain.(zlib.Resetter).Reset(source, nil)
	} else {
		plain, err = zlib.NewReader(source)
	}
	if err != nil {
		return err
	}
	defer zlibReaders.Put(plain)
	return drain(plain)
}

func readLZ4(body []byte, drain func(io.Reader) error) error {
	plain := lz4.NewReader(bytes.NewReader(body))
	defer plain.Reset(nil) // This returns its blocks to the library's pool.
	return drain(plain)
}

func readZstd(body []byte, drain func(io.Reader) error) (err error) {
	plain, pooled := zstdReaders.Get().(*zstd.Decoder)
	if !pooled {
		// With a concurrency of 1 it starts no goroutine, so it needs no Close.
		plain, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return err
		}
	}
	source := bytes.NewReader(body)
	defer zstdReaders.Put(plain)
	defer source.Reset(nil)
	if err := plain.Reset(source); err != nil {
		return err
	}
	return drain(plain)
}

// Deflate compresses a body with the codec that flags name.
func Deflate(body []byte, flags SysFlag) ([]byte, error) {
	var packed bytes.Buffer
	var to io.WriteCloser
	switch flags & codecBits {
	case 0, Zlib:
		to = zlib.NewWriter(&packed)
	case LZ4:
		to = lz4.NewWriter(&packed)
	case Zstandard:
		encoder, err := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		to = encoder
	default:
		return nil, unknownCodec(flags)
	}
	_, err := to.Write(body)
	err = errors.Join(err, to.Close())
	return packed.Bytes(), err
}
