package nodecheck

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Median returns the median duration. Of an even number it returns the upper one.
func Median(durations []time.Duration) time.Duration {
	if len(durations) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}

// FailoverLimit is the promised median from a leader's death to the next send.
const FailoverLimit = time.Second

// Failover fails unless the median outage is under FailoverLimit.
func Failover(outages []time.Duration) []history.Anomaly {
	if median := Median(outages); len(outages) == 0 || median >= FailoverLimit {
		return Failed("failover", "the median of %v is %s, and must be under %s", outages, median, FailoverLimit)
	}
	return nil
}

// NoElection fails if any node won an election.
func NoElection(winners []string) []history.Anomaly {
	if len(winners) > 0 {
		return Failed("needless-election", "no node had failed, and yet %v won an election", winners)
	}
	return nil
}

// Sends fails if any send failed, or if there were too few sends for a meaningful result.
func Sends(acknowledged, fewest int, failures []error) []history.Anomaly {
	if len(failures) > 0 {
		return Failed("no-send-fails", "%d of %d sends failed, the first with: %v", len(failures), acknowledged+len(failures), failures[0])
	}
	if acknowledged < fewest {
		return Failed("no-send-fails", "only %d sends were made, and the check needs %d", acknowledged, fewest)
	}
	return nil
}

// MaxInstalls bounds the snapshot installs of one catch-up. Each is smaller than the last, so a node that needs
// more is in a snapshot loop.
const MaxInstalls = 4

// Installs fails if a node took too many snapshots to catch up.
func Installs(node string, installs int) []history.Anomaly {
	if installs > MaxInstalls {
		return Failed("bounded-installs", "%s installed %d snapshots to catch up, and the limit is %d", node, installs, MaxInstalls)
	}
	return nil
}

// Resumed fails if a snapshot transfer that was interrupted half-way restarted from the beginning, which would
// move 1.5 times the missing bytes. The 30% allowance covers framing and one file.
func Resumed(node string, lacked, received int64) []history.Anomaly {
	if limit := lacked + lacked*3/10; received > limit {
		return Failed("resumable-catch-up", "%s lacked %d bytes and received %d; the limit is %d", node, lacked, received, limit)
	}
	return nil
}
