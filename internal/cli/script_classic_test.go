package cli

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ferrymq/ferry/internal/remoting"
)

// lingers NAME connects a classic client to a node, and sends the node SIGTERM. It returns once
// the node has said that it waits for the client, and has then served it.
func lingersCommand(ts *testscript.TestScript, _ bool, args []string) {
	name := args[0]
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	conn, err := remoting.Dial(ctx, ts.Getenv(name), remoting.Options{})
	ts.Check(err)
	ts.Defer(func() { _ = conn.Close() })
	eventually(ts, func() error {
		route, err := conn.Route(ctx, "orders")
		if err == nil && len(route.Queues) < 3 {
			err = errors.New("the route lacks a node")
		}
		return err
	})
	ts.Check(daemons(ts)[name].process.Signal(syscall.SIGTERM))
	eventually(ts, func() error {
		if !strings.Contains(ts.ReadFile(name+".log"), "signal again to stop now") {
			return errors.New("the node does not wait for its classic client")
		}
		return nil
	})
	_, err = conn.Route(ctx, "orders")
	ts.Check(err)
}
