package produce

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// mostInflating bounds the decoders at work, each of which may take 12 MiB.
	mostInflating = 4
	// scratchBytes holds a usual body. A larger one is measured first, and inflated once it has its memory.
	scratchBytes = 64 << 10
)

var errEmptyBody = fault.New(apipb.Code_BODY_EMPTY, "the body is empty; send at least 1 byte")

// inflater has a scratch buffer for each body that may be inflated at once.
type inflater chan []byte

func newInflater() inflater {
	buffers := make(inflater, min(runtime.GOMAXPROCS(0), mostInflating))
	for range cap(buffers) {
		buffers <- make([]byte, scratchBytes)
	}
	return buffers
}

// inflate returns a single message's plain body, and counts it in the call's memory.
func (i inflater) inflate(call *serve.Call, flags remoting.SysFlag) (body []byte, err error) {
	if body = call.Request.Body; flags&remoting.Compressed != 0 {
		var size int
		if body, size, err = i.run(call, flags, nil); err == nil {
			err = reserve(call, size)
		}
		if err == nil && size > len(body) {
			body, _, err = i.run(call, flags, make([]byte, size+1))
		}
	}
	if err == nil && len(body) == 0 {
		err = errEmptyBody
	}
	return body, err
}

// run inflates into a buffer, or else into a scratch one. If the body does not fit, run returns only its size.
func (i inflater) run(call *serve.Call, flags remoting.SysFlag, into []byte) (body []byte, size int, err error) {
	var scratch []byte
	select {
	case scratch = <-i:
	default:
		select {
		case scratch = <-i:
		case <-call.Done():
			return nil, 0, call.Err()
		}
	}
	defer func() { i <- scratch }()
	if into != nil {
		size, err = remoting.InflateTo(ring(into), call.Request.Body, flags, len(into)-1)
		return into[:size], size, err
	}
	if size, err = remoting.InflateTo(ring(scratch), call.Request.Body, flags, limits.BodyBytes); size < len(scratch) {
		body = bytes.Clone(scratch[:size])
	}
	return body, size, err
}

// reserve takes from the pools for replies. Those for requests may be held by the sends behind this one.
func reserve(call *serve.Call, size int) error {
	if size <= memory.SmallBytes {
		return call.Memory().Admit(size, 0)
	}
	var until time.Time
	if !call.Request.IsOneway() {
		until = call.Arrived().Add(longestQueueing)
	}
	return call.Memory().Reserve(call, size, until)
}

// ring is a buffer that starts over when it is full. io.Copy fills it with no buffer of its own.
type ring []byte

func (r ring) ReadFrom(from io.Reader) (total int64, _ error) {
	for {
		n, err := from.Read(r[total%int64(len(r)):])
		if total += int64(n); err == io.EOF { // A wrapped EOF is a body that was cut short.
			return total, nil
		} else if err != nil {
			return total, err
		}
	}
}

func (ring) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }
