//go:build memory && linux

package memory_test

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

var classicLoads = []load{
	{"200 connections with sends of 1 MiB", 100, 1, func(f *flood) { f.sendClassic(200, 1, body[:1<<20], 0) }},
	{"500 small sends that inflate to 4 MiB", 40, 1, func(f *flood) {
		packed, err := remoting.Deflate(body, remoting.Zlib)
		must(f.t, err)
		f.sendClassic(100, 5, packed, remoting.Compressed)
	}},
	{"200 consumers that stop reading", 4, 4, func(f *flood) {
		for i := range 200 {
			pull := remoting.NewFrame(remoting.LitePullMessage, nil, "consumerGroup", fmt.Sprint("stalled", i), "topic", "backlog", "queueId", "0", "queueOffset", "0",
				"maxMsgNums", "32", "sysFlag", strconv.Itoa(remoting.PullWaits|remoting.PullFilters|remoting.PullLite), "subscription", "*", "suspendTimeoutMillis", "20000")
			socket, err := net.Dial("tcp", f.target.Address)
			must(f.t, err)
			context.AfterFunc(f.ctx, func() { _ = socket.Close() })
			f.Go(func() {
				first := make([]byte, remoting.PrefixBytes)
				if _, err := socket.Write(pull.Append(pull.Append(nil))); err == nil {
					_, _ = socket.Read(first) // The node may have cut it off.
				}
				if prefix, _ := remoting.ParsePrefix(first); prefix.Body > 1_000_000 {
					f.served.Add(1)
				}
			})
		}
	}},
}

func classicSend(topic string, body []byte, flags remoting.SysFlag) *remoting.Frame {
	return remoting.NewFrame(remoting.SendMessage, body, "producerGroup", "flood", "topic", topic, "queueId", "0", "sysFlag", strconv.Itoa(int(flags)),
		"bornTimestamp", "1", "flag", "0", "properties", string(remoting.NewProperties(remoting.PropertyID, fmt.Sprint("m", ids.Add(1)))))
}

func (f *flood) sendClassic(connections, senders int, body []byte, flags remoting.SysFlag) {
	for range connections {
		conn, err := remoting.Dial(f.ctx, f.target.Address, remoting.Options{})
		must(f.t, err)
		context.AfterFunc(f.ctx, func() { _ = conn.Close() })
		for range senders {
			f.Go(func() {
				for f.ctx.Err() == nil {
					switch _, err := conn.Do(f.ctx, classicSend("flood", body, flags)); {
					case err == nil:
						f.served.Add(1)
					case remoting.CodeOf(err) == remoting.Unavailable:
						f.refused.Add(1)
						time.Sleep(10 * time.Millisecond)
					case f.ctx.Err() == nil:
						f.t.Errorf("a send was neither stored nor told to slow down: %v", err)
						return
					}
				}
			})
		}
	}
}

func TestClassicFloodsStayWithinTheBudget(t *testing.T) {
	nodes := start(t, 1, maxPeakBytes, "serve", "--memory", "256MiB")
	small := dial(t.Context(), t, nodes[0], slowConn{})
	launchtest.Eventually(t, nodes, func() error { return small.mustSend(t.Context(), "small", 100) })
	conn, err := remoting.Dial(t.Context(), nodes[0].Address, remoting.Options{})
	must(t, err)
	for range 4 {
		_, err := conn.Do(t.Context(), classicSend("backlog", body[:limits.ReplyBytes/4-1000], 0))
		must(t, err)
	}
	must(t, conn.Close())
	for _, load := range classicLoads {
		t.Run(load.name, func(t *testing.T) { checkUnderLoad(t, nodes, nodes[0], []client{small}, load) })
	}
	if !t.Failed() {
		expectRecovery(t, nodes, small)
	}
}
