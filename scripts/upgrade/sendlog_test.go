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

// sendLog records the sends to one topic, and their results.
type sendLog struct {
	mu sync.Mutex
	// numbers has the sequence number of each message that was sent, by id, whatever the outcome.
	numbers map[string]int
	// expected are the acknowledged messages that must be delivered, in send order.
	expected []*apipb.Message
	// withdrawn are cancelled or rolled back, and must never be delivered.
	withdrawn map[string]bool
}

func newSendLog() *sendLog { return &sendLog{numbers: map[string]int{}, withdrawn: map[string]bool{}} }

func bodyOf(id string) []byte { return bytes.Repeat([]byte(id+" "), 100) }

func (l *sendLog) recordSend(message *apipb.Message, number int, withdrawn bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.numbers[message.Id], l.withdrawn[message.Id] = number, withdrawn
}

func (l *sendLog) expect(message *apipb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected = append(l.expected, message)
}

func (l *sendLog) snapshotExpected() []*apipb.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.expected)
}

// deliveryLog records one group's deliveries, and checks them against a sendLog.
type deliveryLog struct {
	*sendLog
	wants func(*apipb.Message) bool

	deliveries map[string]int
	acked      map[string]bool
	// latest has the number of the last delivery in each message group or lite topic.
	latest map[string]int
}

func (l *sendLog) newDeliveryLog(wants func(*apipb.Message) bool) *deliveryLog {
	if wants == nil {
		wants = func(*apipb.Message) bool { return true }
	}
	return &deliveryLog{sendLog: l, wants: wants, deliveries: map[string]int{}, acked: map[string]bool{}, latest: map[string]int{}}
}

// delivered records a delivery, and returns the message's number and its delivery count.
func (a *deliveryLog) delivered(message *apipb.Message) (number, times int, err error) {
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

func (a *deliveryLog) recordAck(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.acked[id] = true
}

// checkAcked returns an error for the first expected message that the group has not acked.
func (a *deliveryLog) checkAcked(expected []*apipb.Message) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, message := range expected {
		if a.wants(message) && !a.acked[message.Id] {
			return fmt.Errorf("%s is not acked, after %d deliveries", message.Id, a.deliveries[message.Id])
		}
	}
	return nil
}
