package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ImportIntoBroadcast refuses a position or a retry for a broadcast group.
func ImportIntoBroadcast(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q broadcasts, so it has no position to import into; change that with `ferry group update %s --broadcast=false`", group, group)
}
