package throttle

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestARepeatedMessageIsWrittenOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		logger := Logger(hclog.New(&hclog.LoggerOptions{Output: &output}))
		for range 150 {
			logger.Error("peer is down")
			time.Sleep(time.Second)
		}
		if lines := strings.Count(output.String(), "\n"); lines != 3 {
			t.Fatalf("150 seconds of errors made %d lines, want 3", lines)
		}
	})
}
