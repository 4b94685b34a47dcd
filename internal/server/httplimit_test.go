package server_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/server"
)

func TestAnHTTPConnectionPastTheLimitIsClosed(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	address := c.Leader().HTTPAddress
	ask := func() (net.Conn, error) {
		conn, err := net.Dial("tcp", address)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		if _, err := io.WriteString(conn, "GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
			return nil, err
		}
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return nil, err
		}
		return conn, response.Body.Close()
	}
	var last net.Conn
	for range server.MaxHTTPConnections {
		var err error
		last, err = ask()
		must(t, err)
	}
	if _, err := ask(); err == nil {
		t.Fatal("one more was answered")
	}
	must(t, last.Close())
	c.Eventually(func() error { _, err := ask(); return err })
}
