package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// access finds an unauthorized client that was served, and a valid user that was rejected as unknown. A lagging
// node must answer that it is unavailable instead.
func access(x *index, report Report) {
	for _, op := range x.ops {
		switch unauthorized := slices.Contains(x.Unauthorized, op.Client); {
		case unauthorized && succeeded(op):
			report(fmt.Sprintf("%s has no right to the topic, and its %s was answered OK", op.Client, op.Call), op)
		case !unauthorized && refused(op, call.UnknownUser):
			report(fmt.Sprintf("%s has a sound credential, which was refused", op.Client), op)
		}
	}
}
