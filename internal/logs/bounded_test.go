package logs

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func newLog() (hclog.Logger, *strings.Builder) {
	written := &strings.Builder{}
	return Bounded(hclog.New(&hclog.LoggerOptions{Output: written, Level: hclog.Info})), written
}

func TestARepeatedLineIsMutedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logger, written := newLog()
		for topic := range 100 {
			logger.Named("timers").With("topic", topic).Warn("stuck")
			logger.Error("stuck")
			logger.ResetNamed("raft").Log(hclog.Warn, "stuck")
			logger.Info("audited")
		}
		logger.Error("another fault")
		time.Sleep(Period)
		logger.Warn("stuck")
		for text, want := range map[string]int{
			"stuck": Lines + 1, "repeats_muted_for=1m0s": 1, fmt.Sprint("repeats_left_out=", 300-Lines): 1, "audited": 100, "another fault": 1,
		} {
			if got := strings.Count(written.String(), text); got != want {
				t.Errorf("%q was logged %d times, want %d", text, got, want)
			}
		}
	})
}

func TestMessagesThatAllDifferAreBoundedToo(t *testing.T) {
	logger, written := newLog()
	for i := range 2 * mostMessages {
		logger.Warn(fmt.Sprint("stuck at ", i))
	}
	if got := strings.Count(written.String(), "stuck"); got != mostMessages+Lines {
		t.Errorf("%d lines were logged", got)
	}
}
