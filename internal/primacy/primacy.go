// Package primacy says which of a message's copies represents it. A look-up sends the content of that
// copy alone, so the node that answers and the client that reads must agree.
package primacy

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Compare puts an original above a redriven copy, that above a dead letter, and that above a deleted
// one. Among equals the newest represents the message.
func Compare(a, b *apipb.Found) int { return cmp.Compare(rank(a), rank(b)) }

func rank(found *apipb.Found) int {
	switch {
	case found.State == apipb.MessageState_MESSAGE_STATE_DELETED:
		return 0
	case found.RedrivenTo != "":
		return 2
	case found.GetDelivery().GetOrigin() != nil:
		return 1
	}
	return 3
}
