package datadir

import (
	"regexp"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// longestName leaves room for a long host name and a port.
const longestName = 127

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]*$`)

// CheckName refuses a name that no node may have.
func CheckName(name string) error {
	if len(name) > longestName || !namePattern.MatchString(name) {
		return fault.New(apipb.Code_BAD_REQUEST,
			"node name %s is not legal: use 1 to %d letters, digits, '.', '_', ':' or '-', and start with a letter or digit",
			fault.Quote(name), longestName)
	}
	return nil
}
