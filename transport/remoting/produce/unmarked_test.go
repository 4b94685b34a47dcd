package produce_test

import (
	"io"
	"net"
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// The Go client does not mark a send as oneway, and its Shutdown waits for no reply.
func TestGoOnewaySendsAreStoredAfterTheClientHasGone(t *testing.T) {
	c, node, _ := alone(t)
	createTopic(t, c, "orders", apipb.TopicType_TOPIC_TYPE_NORMAL)
	var frames []byte
	var bodies []string
	for i := range 200 {
		bodies = append(bodies, strconv.Itoa(i))
		send := remoting.NewFrame(remoting.SendMessage, []byte(bodies[i]),
			"producerGroup", "producers", "topic", "orders", "queueId", "0", "sysFlag", "0", "bornTimestamp", "1700000000000", "flag", "0",
			"properties", string(remoting.NewProperties(remoting.PropertyID, bodies[i])))
		send.Version, send.Opaque = 317, int32(i+1)
		frames = send.Append(frames)
	}
	socket, err := net.Dial("tcp", node.Address)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.Close() }()
	if _, err := socket.Write(frames); err != nil {
		t.Fatal(err)
	}
	if err := socket.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, socket) // It ends with a reset.
	awaitBodies(t, c, "orders", bodies...)
}
