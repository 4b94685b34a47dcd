package broker

import (
	"sync"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// mostSkipped bounds what a node remembers for one shard. The leases of later polls run out.
	mostSkipped = 1 << 16
	// skippedPerCall bounds one request.
	skippedPerCall = 2048
)

var releaseAttemptsCall = onLeader(forwardpb.LeaderServer.ReleaseAttempts)

// skippedPolls has the push receives that another shard served before this one had said whether it knows
// their attempt ids. Any may be the retry of one that leased here and lost its reply. Those messages
// would hold up their keys until their leases ran out, so they are released as soon as the shard answers.
// A simple consumer's are not: its invisible time is a promise.
type skippedPolls struct {
	mu        sync.Mutex
	ids       map[leader.RequestID]bool
	releasing bool
}

func (s *skippedPolls) add(shard *dispatcher, id leader.RequestID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.releasing {
		s.releasing, s.ids = true, make(map[leader.RequestID]bool)
		go s.release(shard)
	}
	if len(s.ids) < mostSkipped {
		s.ids[id] = true
	}
}

// remove is for an attempt id that comes once more, and so may yet get its messages.
func (s *skippedPolls) remove(id leader.RequestID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ids, id)
}

// release returns once none is left.
func (s *skippedPolls) release(shard *dispatcher) {
	for shard.ctx.Err() == nil {
		request := &forwardpb.Attempts{}
		_, err := releaseAttemptsCall.callWith(shard.ctx, shard, request, func(*route) { request.LeaseIds = s.some() })
		if fault.Transient(err) || fault.CodeOf(err) == apipb.Code_OVERLOADED {
			pause(shard.ctx, overloadPause)
		} else if s.finish(request.LeaseIds) {
			return
		}
	}
}

func (s *skippedPolls) some() (ids [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.ids {
		if ids = append(ids, id[:]); len(ids) == skippedPerCall {
			break
		}
	}
	return ids
}

func (s *skippedPolls) finish(ids [][]byte) (all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		delete(s.ids, leader.RequestID(id))
	}
	if s.releasing = len(s.ids) > 0; !s.releasing {
		s.ids = nil
	}
	return !s.releasing
}
