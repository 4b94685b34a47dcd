package fault

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const holderClause = ". Retention is keeping the most for "

// WithHolder adds to a refusal the group that holds the most messages.
func WithHolder(refusal error, holder *apipb.Holder) error {
	clause := fmt.Sprintf("group %[1]q, which has not finished %[2]d messages of topic %[3]q; consume them, or give them up with `ferry group forget %[1]s --topic %[3]s`",
		holder.Group, holder.Messages, holder.Topic)
	if holder.Group == "" {
		clause = fmt.Sprintf("topic %q, whose %d messages wait for its first group; consume them, or turn off its --keep-unacked", holder.Topic, holder.Messages)
	}
	return &Error{Code: CodeOf(refusal), Message: refusal.Error() + holderClause + clause, Holder: holder}
}

// HideHolder undoes WithHolder for a caller that may not know of that group or topic.
func HideHolder(err error, mayKnow func(*apipb.Holder) bool) error {
	refusal, ok := errors.AsType[*Error](err)
	if !ok || refusal.Holder == nil || mayKnow(refusal.Holder) {
		return err
	}
	message, _, _ := strings.Cut(err.Error(), holderClause)
	return &Error{Code: refusal.Code, Message: message}
}
