package server_test

import (
	"bufio"
	"fmt"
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

func TestPollsLeaveHTTPConnectionsForOtherCalls(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	ask := func(path, body string) *http.Response {
		conn, err := net.Dial("tcp", n.HTTPAddress)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "POST /v1%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
		must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must(t, err)
		return response
	}
	expect := func(path, body string, status int, closed bool) {
		t.Helper()
		response := ask(path, body)
		if must(t, response.Body.Close()); response.StatusCode != status || response.Close != closed {
			t.Fatalf("%s: %s, and closed is %v", path, response.Status, response.Close)
		}
	}
	const receive, poll = "/groups/g/receive", `{"topic":"t","wait":"1m"}`
	for range server.LastingHTTPConnections {
		expect("/groups/g/ack", `{"unknown":1}`, http.StatusBadRequest, false)
	}
	expect(receive, poll, http.StatusTooManyRequests, true)
	expect("/topics/t/messages?timeout=1m", `{"body":"x"}`, http.StatusOK, true)
	expect(receive, poll, http.StatusOK, true)
}
