package units

import (
	"fmt"
	"strconv"
)

// Count returns "1 message" or "2 messages".
func Count[N int | int64](count N, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

// FormatAge drops the milliseconds from anything over a second, and is empty for none.
func FormatAge(millis int64) string {
	if millis <= 0 {
		return ""
	}
	if millis > 1000 {
		millis -= millis % 1000
	}
	return FormatMillis(millis)
}

// FormatBytes is FormatSize for a signed count, as output.Progress needs.
func FormatBytes(count int64) string { return FormatSize(uint64(count)) }

// FormatNumber formats a count of items for output.Progress.
func FormatNumber(count int64) string { return strconv.FormatInt(count, 10) }
