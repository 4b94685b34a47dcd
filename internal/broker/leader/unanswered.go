package leader

import (
	"container/list"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// How many unanswered sends the leader remembers, and for how long. Past either limit a
// client's retry is stored as a second copy.
const (
	UnansweredSends   = 16_384
	UnansweredTimeout = time.Minute
	// sameUnanswered bounds the search among the tries of one message.
	sameUnanswered = 16
)

// unansweredSends lets a classic client's retry take over the send id of its earlier try, so
// that apply stores one copy for the two.
//
// A client keeps a message's id when it sends the message again on purpose. So only a try that
// got no OK lends its id, and to one later send at a time. Then each OK has a copy of its own.
type unansweredSends struct {
	// count spares sends the lock while the table is empty, as it nearly always is.
	count atomic.Int64

	mu    sync.Mutex
	tries map[sendKey][]*unansweredTry
	// order has every try, oldest first.
	order list.List
}

type sendKey struct {
	topic, messageID string
	content          uint64
}

type unansweredTry struct {
	key    sendKey
	sendID uint64
	// borrower is the send that goes under sendID, or 0.
	borrower uint64
	noted    time.Time
}

// NoteUnanswered is not idempotent: a repeat that reached the next leader would lend an id twice.
func (l *Leader) NoteUnanswered(_ context.Context, request *forwardpb.UnansweredSends) (*apipb.Empty, error) {
	now := time.Now()
	for _, send := range request.Sends {
		l.unanswered.add(sendKey{strings.Clone(send.Topic), strings.Clone(send.MessageId), send.Content}, send.SendId, now)
	}
	return &apipb.Empty{}, nil
}

// ClaimUnanswered is for a retry that names a queue of another shard than its first try did.
func (l *Leader) ClaimUnanswered(_ context.Context, request *forwardpb.UnansweredSends) (*forwardpb.UnansweredClaim, error) {
	claim := &forwardpb.UnansweredClaim{}
	for _, send := range request.Sends {
		if l.unanswered.idFor(sendKey{send.Topic, send.MessageId, send.Content}, send.SendId, time.Now) != send.SendId {
			claim.Granted = true
		}
	}
	return claim, nil
}

func (u *unansweredSends) add(key sendKey, sendID uint64, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.trim(now, UnansweredSends-1)
	for _, try := range u.tries[key] {
		if try.borrower == sendID { // It got no OK either, so the id is free again.
			try.borrower = 0
			return
		}
	}
	if len(u.tries[key]) == sameUnanswered {
		return
	}
	if u.tries == nil {
		u.tries = make(map[sendKey][]*unansweredTry)
	}
	try := &unansweredTry{key: key, sendID: sendID, noted: now}
	u.tries[key] = append(u.tries[key], try)
	u.order.PushBack(try)
	u.count.Add(1)
}

// idFor returns the send id under which a send is stored. A repeat of the call gets the same.
func (u *unansweredSends) idFor(key sendKey, sendID uint64, now func() time.Time) uint64 {
	if u.count.Load() == 0 {
		return sendID
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.trim(now(), UnansweredSends)
	tries := u.tries[key]
	for _, borrower := range []uint64{sendID, 0} {
		if i := slices.IndexFunc(tries, func(try *unansweredTry) bool { return try.borrower == borrower && try.sendID != sendID }); i >= 0 {
			tries[i].borrower = sendID
			return tries[i].sendID
		}
	}
	return sendID
}

func (u *unansweredSends) trim(now time.Time, keep int) {
	for u.order.Len() > 0 {
		oldest := u.order.Front().Value.(*unansweredTry)
		if u.order.Len() <= keep && now.Sub(oldest.noted) < UnansweredTimeout {
			return
		}
		u.order.Remove(u.order.Front())
		u.count.Add(-1)
		if u.tries[oldest.key] = slices.Delete(u.tries[oldest.key], 0, 1); len(u.tries[oldest.key]) == 0 {
			delete(u.tries, oldest.key)
		}
	}
	u.tries = nil
}
