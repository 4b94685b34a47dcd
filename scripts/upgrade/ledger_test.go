//go:build upgrade && linux

package upgrade_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ledger is what the senders of one topic were told.
type ledger struct {
	mu sync.Mutex
	// numbers has each message that was sent, by id, whatever came of it.
	numbers map[string]int
	// promised must be delivered, and are in the order of their sends.
	promised []*apipb.Message
	// withdrawn are cancelled or rolled back, and must never be.
	withdrawn map[string]bool
}

func newLedger() *ledger { return &ledger{numbers: map[string]int{}, withdrawn: map[string]bool{}} }

func bodyOf(id string) []byte { return bytes.Repeat([]byte(id+" "), 100) }

func (l *ledger) sending(message *apipb.Message, number int, withdrawn bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.numbers[message.Id], l.withdrawn[message.Id] = number, withdrawn
}

func (l *ledger) promise(message *apipb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.promised = append(l.promised, message)
}

func (l *ledger) promises() []*apipb.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.promised)
}

// account is what one group has had of a ledger's messages.
type account struct {
	*ledger
	wants func(*apipb.Message) bool

	deliveries map[string]int
	acked      map[string]bool
	// latest has the number of the last delivery in each message group or lite topic.
	latest map[string]int
}

func (l *ledger) open(wants func(*apipb.Message) bool) *account {
	if wants == nil {
		wants = func(*apipb.Message) bool { return true }
	}
	return &account{ledger: l, wants: wants, deliveries: map[string]int{}, acked: map[string]bool{}, latest: map[string]int{}}
}

// delivered returns the message's number, and how often it has come.
func (a *account) delivered(message *apipb.Message) (number, times int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	number, sent := a.numbers[message.Id]
	order := cmp.Or(message.MessageGroup, message.LiteTopic)
	switch {
	case !sent || !bytes.Equal(message.Body, bodyOf(message.Id)):
		err = fmt.Errorf("%s was never sent with that body", message.Id)
	case a.withdrawn[message.Id]:
		err = fmt.Errorf("%s came, though it was withdrawn", message.Id)
	case !a.wants(message):
		err = fmt.Errorf("%s came, though the filter does not match it", message.Id)
	case a.acked[message.Id]:
		err = fmt.Errorf("%s came again after its ack", message.Id)
	case order != "" && number < a.latest[order]:
		err = fmt.Errorf("%s came after number %d of %s", message.Id, a.latest[order], order)
	}
	a.latest[order] = number
	a.deliveries[message.Id]++
	return number, a.deliveries[message.Id], err
}

func (a *account) finished(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.acked[id] = true
}

// owed names the first of some promised messages that the group has yet to ack.
func (a *account) owed(promised []*apipb.Message) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, message := range promised {
		if a.wants(message) && !a.acked[message.Id] {
			return fmt.Errorf("%s is not acked, after %d deliveries", message.Id, a.deliveries[message.Id])
		}
	}
	return nil
}
