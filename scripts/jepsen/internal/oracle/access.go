package oracle

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// access finds an outsider that was served, and a user that a node said it did not know.
// A node that lags must answer that it is unavailable.
func access(x *index, report report) {
	for _, op := range x.ops {
		switch outsider := slices.Contains(x.Outsiders, op.Client); {
		case outsider && succeeded(op):
			report(fmt.Sprintf("%s has no right to the topic, and its %s was answered OK", op.Client, op.Call), op)
		case !outsider && refused(op, call.UnknownUser):
			report(fmt.Sprintf("%s has a sound credential, which was refused", op.Client), op)
		}
	}
}
