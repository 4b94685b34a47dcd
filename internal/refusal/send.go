package refusal

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// WrongMessageType refuses a message that its topic's type does not accept.
func WrongMessageType(topic string, accepts apipb.TopicType, messageID string, got apipb.TopicType) error {
	return fault.New(apipb.Code_TYPE_CONFLICT,
		"topic %q takes %s messages, and message %s is %s; use another topic, or `ferry topic update %s --type mixed`",
		topic, typeName(accepts), fault.Quote(messageID), typeName(got), topic)
}

// SendOutOfOrder refuses a pipelined send whose predecessor is not known to be stored.
func SendOutOfOrder() error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "the send that this one comes after has not just been stored; wait for its outcome, and send again without `after`")
}

func typeName(kind apipb.TopicType) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "TOPIC_TYPE_"))
}

// MessageIDTaken refuses a message whose id a different message has in the dedup window.
func MessageIDTaken(messageID, topic string, windowMillis int64) error {
	return fault.New(apipb.Code_ALREADY_EXISTS,
		"another message with the id %s was sent to topic %q within the dedup window of %s, so nothing was stored; give this one an id of its own",
		fault.Quote(messageID), topic, limits.Millis(windowMillis))
}

// TooManyTransactions refuses a half message past the cluster's limit.
func TooManyTransactions(undecided int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "%d transactions are undecided, and the limit is %d; end some, see `ferry txn list`", undecided, limits.Transactions)
}

// AmbiguousTransaction refuses a message id that several undecided transactions share.
func AmbiguousTransaction(count int, messageID string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "%d undecided transactions have a message with the id %s; give a transaction id from `ferry txn list`",
		count, fault.Quote(messageID))
}

// TransactionNotFound refuses to end an unknown transaction. The message id is empty if
// the caller gave a transaction id.
func TransactionNotFound(messageID string) error {
	if messageID != "" {
		return fault.New(apipb.Code_INVALID_TRANSACTION,
			"%s is the id of no undecided transaction or of its message, in the topic if one was given; see `ferry txn list`", fault.Quote(messageID))
	}
	return fault.New(apipb.Code_INVALID_TRANSACTION,
		"no such transaction is undecided, so nothing was done: it has ended already, or its topic was deleted; see `ferry txn list`")
}

// TransactionDecided refuses a decision that contradicts the first.
func TransactionDecided(messageID string, committed bool) error {
	decision := "rolled back"
	if committed {
		decision = "committed"
	}
	return fault.New(apipb.Code_FAILED_PRECONDITION, "the transaction of message %s was already %s, and the first decision stands", fault.Quote(messageID), decision)
}
