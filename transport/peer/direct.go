package peer

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// A direct connection carries the Append stream without gRPC, which would copy each entry twice
// more, and pass it and its answer through four more goroutines.
//
// It uses the peer port, and the same TLS. The caller sends directPreface, and the callee
// answers with its first byte. An older node hangs up, and is then called through gRPC. Requests
// and answers take turns, each in a frame:
//
//	0        4      5
//	+--------+------+---------+
//	| length | kind | message |
//	+--------+------+---------+
//
// The length is little-endian, and counts the message.
const (
	// directPreface is as long as HTTP/2's, so an older node reads all of it and waits for no more.
	directPreface    = "FERRY APPENDS 1\r\n\r\n\r\n\r\n\n"
	frameHeaderBytes = 5
	// A messageFrame holds an AppendRequest or an AppendResponse, and a refusalFrame a gRPC status.
	messageFrame, refusalFrame = 0, 1
	// Whatever a frame has beyond these buffers is not copied through them.
	directReadBytes, directWriteBytes = 16 << 10, 64 << 10
)

// directConn is either end of a direct connection.
type directConn struct {
	in  *bufio.Reader
	out *bufio.Writer
}

func newDirectConn(conn net.Conn) directConn {
	return directConn{bufio.NewReaderSize(conn, directReadBytes), bufio.NewWriterSize(conn, directWriteBytes)}
}

func (c directConn) write(kind byte, parts ...mem.Buffer) error {
	header := binary.LittleEndian.AppendUint32(c.out.AvailableBuffer(), uint32(mem.BufferSlice(parts).Len()))
	_, _ = c.out.Write(append(header, kind)) // Flush reports it.
	for _, part := range parts {
		_, _ = c.out.Write(part.ReadOnlyData())
	}
	return c.out.Flush()
}

// read returns a message in memory of its own, or a refusal as a status error.
func (c directConn) read() ([]byte, error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return nil, err
	}
	length, kind := binary.LittleEndian.Uint32(header[:]), header[4]
	if length > frameBytes || kind > refusalFrame {
		return nil, fmt.Errorf("a frame of kind %d has %d bytes, and the limits are %d and %d", kind, length, refusalFrame, frameBytes)
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(c.in, message); err != nil || kind == messageFrame {
		return message, err
	}
	refusal := new(statuspb.Status)
	if err := proto.Unmarshal(message, refusal); err != nil || refusal.Code == 0 {
		return nil, fmt.Errorf("a refusal of %d bytes is malformed", length)
	}
	return nil, status.ErrorProto(refusal)
}

func (c directConn) Send(request *peerpb.AppendRequest) error {
	parts, err := marshalAppend(request)
	if err != nil {
		return err
	}
	return c.write(messageFrame, parts...)
}

func (c directConn) Recv() (*peerpb.AppendResponse, error) {
	message, err := c.read()
	if err != nil {
		return nil, err
	}
	response := new(peerpb.AppendResponse)
	return response, response.UnmarshalVT(message)
}

// openDirect returns no stream, and no error, if the peer speaks only gRPC. The stream ends with lasting.
func (p *pool) openDirect(lasting context.Context, address string) (appendCalls, error) {
	brief, cancel := context.WithTimeout(lasting, connectTimeout)
	defer cancel()
	raw, err := p.dial(brief, address)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = raw.Close() } // Whoever uses it fails, and reports that.
	inTime := context.AfterFunc(brief, hangUp)
	conn, _, err := p.credentials.ClientHandshake(brief, authority, raw)
	if err != nil {
		return nil, err
	}
	var answer [1]byte
	if _, err = io.WriteString(conn, directPreface); err == nil {
		_, err = io.ReadFull(conn, answer[:])
	}
	if err != nil || answer[0] != directPreface[0] || !inTime() {
		return nil, brief.Err()
	}
	context.AfterFunc(lasting, hangUp)
	return newDirectConn(conn), nil
}
