package views

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// Transaction has the fields of a transaction that outlive its commit or rollback.
type Transaction struct {
	ID            string `json:"id"`
	TransactionID string `json:"transaction_id"`
	MessageID     string `json:"message_id"`
	Topic         string `json:"topic"`
	State         string `json:"state"`
}

// NewTransaction converts from the admin API.
func NewTransaction(txn *apipb.Transaction) Transaction {
	return Transaction{txn.TransactionId, txn.TransactionId, txn.MessageId, txn.Topic, EnumName(txn.State, "TRANSACTION_STATE_")}
}

// Undecided is a transaction that is open or parked.
type Undecided struct {
	Transaction
	Checks   uint32 `json:"checks"`
	StoredAt string `json:"stored_at"`
	Producer string `json:"producer"`
	// ProducerGroup is set for a classic client.
	ProducerGroup string `json:"producer_group,omitempty"`
}

// NewUndecided converts from the admin API.
func NewUndecided(txn *apipb.Transaction) Undecided {
	return Undecided{NewTransaction(txn), txn.Checks, units.FormatTime(txn.StoredMs), txn.Producer, txn.ProducerGroup}
}

// Cells returns its row in a table.
func (u Undecided) Cells() []any {
	producer := u.Producer
	if u.ProducerGroup != "" {
		producer += " in group " + u.ProducerGroup
	}
	return []any{u.ID, u.MessageID, u.Topic, u.State, u.Checks, u.StoredAt, producer}
}

// Decision is the result of a commit or a rollback.
type Decision struct {
	Transaction
	Repeat bool `json:"repeat"`
}

// NewDecision converts the answer to EndTransaction.
func NewDecision(txn *apipb.Transaction) Decision {
	return Decision{NewTransaction(txn), txn.StoredMs == 0}
}

func (d Decision) String() string {
	text := fmt.Sprintf("%s transaction %s, of message %s in %s", strings.ReplaceAll(d.State, "_", " "), d.ID, d.MessageID, d.Topic)
	if d.Repeat {
		text += RepeatNote
	}
	return text
}
