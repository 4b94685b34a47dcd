package limits

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// MatchBytes bounds the text by which a list is filtered. No name is as long.
const MatchBytes = 1024

// CheckMatch checks the text by which a list is filtered.
func CheckMatch(text string) error {
	if len(text) > MatchBytes {
		return fault.New(apipb.Code_BAD_REQUEST, "the text to match, %s, has %d bytes, and the limit is %d; give a part of a name",
			fault.Quote(strings.TrimSpace(text)), len(text), MatchBytes)
	}
	return nil
}
