package server_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/logs"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestEveryWarningOfANodeIsBounded(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	for topic := range 10 * logs.Lines {
		c.Leader().Running.Logger().Named("part").Warn("a topic is stuck", "topic", topic)
	}
	if lines := len(c.Logged("a topic is stuck")); lines != logs.Lines {
		t.Errorf("it was logged %d times, want %d", lines, logs.Lines)
	}
}

func TestDamageToManyMessagesIsNotLoggedForEach(t *testing.T) {
	t.Parallel()
	const count = 10 * logs.Lines
	c := nodetest.Start(t, 1)
	n := c.Leader()
	n.Send("t", nodetest.Messages("doomed", count)...)
	c.Advance(time.Hour) // Past the dedup window, whose records every start reads.
	n.Send("t", nodetest.Messages("intact", 1)...)
	n.Stop()
	names, err := filepath.Glob(filepath.Join(n.Dir, segmentFiles))
	must(t, err)
	for _, name := range names {
		segment, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(name, bytes.ReplaceAll(segment, []byte("doomed"), []byte("DOOMED")), 0o600))
	}
	n.Start()
	got := n.Receive(&apipb.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: count + 1, InvisibleMs: lease.Milliseconds()})
	reads, lines := n.Metric("ferry_damaged_reads_total"), len(c.Logged("cannot read a message"))
	if len(got) != 1 || reads < count || lines == 0 || lines > logs.Lines {
		t.Errorf("%d messages came, and %v damaged reads were logged in %d lines", len(got), reads, lines)
	}
}
