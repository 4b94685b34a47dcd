package rocketmq

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// Administration uses RocketMQ's older protocol. Speaking it here saves starting
// a JVM for each mqadmin command.
const (
	codeCreateTopic = 17
	codeGetRoute    = 105
	codeCreateGroup = 200
	codeGetTopic    = 351
	codeGetGroup    = 352
	codeSyncState   = 1006
)

const (
	callTimeout   = 30 * time.Second
	maxFrameBytes = 16 << 20
)

type request struct {
	code   int
	fields map[string]string
	body   any // sent as JSON, unless nil
}

// header holds the request's code, or in a reply zero for success.
type header struct {
	Code     int               `json:"code"`
	Language string            `json:"language"`
	Remark   string            `json:"remark,omitempty"`
	Fields   map[string]string `json:"extFields,omitempty"`
}

// call makes one request on a new connection, and returns the reply's body.
func call(ctx context.Context, address string, req request) ([]byte, error) {
	frame, err := encodeFrame(req)
	if err != nil {
		return nil, fmt.Errorf("encode request %d: %w", req.code, err)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// This ends a blocked read, and also runs on return.
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	reply, body, err := readFrame(conn)
	if err != nil {
		return nil, fmt.Errorf("read the reply to request %d from %s: %w", req.code, address, err)
	}
	if reply.Code != 0 {
		return nil, fmt.Errorf("%s refused request %d with code %d: %s", address, req.code, reply.Code, reply.Remark)
	}
	return body, nil
}

// encodeFrame lays out a request. Integers are big-endian, and the top byte of
// the header's length names its encoding, which is zero for JSON.
//
//	0                    4               8
//	+--------------------+---------------+--------+------+
//	| length of the rest | header length | header | body |
//	+--------------------+---------------+--------+------+
func encodeFrame(req request) ([]byte, error) {
	head, err := json.Marshal(header{Code: req.code, Language: "GO", Fields: req.fields})
	if err != nil {
		return nil, err
	}
	var body []byte
	if req.body != nil {
		if body, err = json.Marshal(req.body); err != nil {
			return nil, err
		}
	}
	lengths := binary.BigEndian.AppendUint32(nil, uint32(4+len(head)+len(body)))
	lengths = binary.BigEndian.AppendUint32(lengths, uint32(len(head)))
	return slices.Concat(lengths, head, body), nil
}

func readFrame(r io.Reader) (head header, body []byte, err error) {
	var lengths struct{ Rest, Header uint32 }
	if err := binary.Read(r, binary.BigEndian, &lengths); err != nil {
		return head, nil, err
	}
	if lengths.Rest < 4 || lengths.Rest > maxFrameBytes || lengths.Header > lengths.Rest-4 {
		return head, nil, fmt.Errorf("a frame of %d bytes with header length %#x; want a JSON header and at most %d bytes",
			lengths.Rest, lengths.Header, maxFrameBytes)
	}
	rest := make([]byte, lengths.Rest-4)
	if _, err := io.ReadFull(r, rest); err != nil {
		return head, nil, err
	}
	err = json.Unmarshal(rest[:lengths.Header], &head)
	return head, rest[lengths.Header:], err
}
