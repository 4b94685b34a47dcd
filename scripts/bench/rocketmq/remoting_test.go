package rocketmq

import (
	"bytes"
	"testing"
)

func TestFrameRoundTrip(t *testing.T) {
	frame, err := encodeFrame(request{code: codeGetRoute, fields: map[string]string{"topic": "orders"}, body: []string{"a"}})
	if err != nil {
		t.Fatal(err)
	}
	head, body, err := readFrame(bytes.NewReader(frame))
	if err != nil || head.Code != codeGetRoute || head.Fields["topic"] != "orders" || string(body) != `["a"]` {
		t.Fatalf("read back %+v, %q, %v", head, body, err)
	}
	for length := range len(frame) {
		if _, _, err := readFrame(bytes.NewReader(frame[:length])); err == nil {
			t.Errorf("the first %d of %d bytes passed for a frame", length, len(frame))
		}
	}
}

func TestBadFrameIsAnError(t *testing.T) {
	for name, frame := range map[string]string{
		"no room for the header's length": "\x00\x00\x00\x03\x00\x00\x00\x00",
		"a header longer than the frame":  "\x00\x00\x00\x06\x00\x00\x00\x03{}",
		"a binary header":                 "\x00\x00\x00\x06\x01\x00\x00\x02{}",
		"too large":                       "\x7f\x00\x00\x00\x00\x00\x00\x02{}",
	} {
		if _, _, err := readFrame(bytes.NewReader([]byte(frame))); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
