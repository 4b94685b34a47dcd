package leader

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/plan"
)

const (
	// sessionTimeout exceeds the longest heartbeat period of the official clients.
	sessionTimeout = 40 * time.Second
	maxSessions    = 200_000
	// recentCall spans two heartbeats of most clients, and is less than a lost reply has waited.
	recentCall = 22 * time.Second
	// lateHeartbeat outlasts the deadline of a heartbeat, which an unregister call may overtake.
	lateHeartbeat = 5 * time.Second
)

// sessions records when the leader last heard from each consumer. A new leader counts
// every consumer as heard from at the start of its term.
type sessions struct {
	mu      sync.Mutex
	byGroup map[string]map[string]*session
	count   int
	// Every client heard from since completeSince is in the table.
	completeSince time.Time
	// checkedAt is the last moment at which the leader is known to have been running.
	checkedAt time.Time
}

type session struct {
	// calls counts the calls in flight, such as waiting polls.
	calls int
	// lastCalled is when a call last began, and lastHeard when one last ended.
	lastCalled, lastHeard time.Time
	// expiresAt, if set, is when the session expires unless the client makes a new call first.
	expiresAt time.Time
	// ended is closed, and replaced, when the session is ended.
	ended chan struct{}
	// unregistered is set from the client's own unregister call until it begins another call.
	unregistered bool
	profile
}

func (s *session) expired() bool {
	return s != nil && s.calls == 0 && !s.expiresAt.IsZero() && !time.Now().Before(s.expiresAt)
}

func (s *session) heardWithin(period time.Duration) bool {
	return s != nil && (s.calls > 0 || time.Since(s.lastHeard) < period)
}

func (s *session) live() bool { return s.heardWithin(sessionTimeout) && !s.expired() }

func newSessions() *sessions {
	return &sessions{byGroup: make(map[string]map[string]*session), completeSince: time.Now(), checkedAt: time.Now()}
}

// beginCall counts a client as heard from, from now until done is called. The channel is
// closed if the session is ended meanwhile.
func (s *sessions) beginCall(group, id string) (ended <-chan struct{}, done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := s.getOrCreate(group, id)
	if client == nil {
		return nil, func() {}
	}
	client.calls, client.lastCalled, client.expiresAt, client.unregistered = client.calls+1, time.Now(), time.Time{}, false
	return client.ended, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		client.calls--
		client.lastHeard = time.Now()
	}
}

// getOrCreate returns nil for a client with no id, or if the table is full.
func (s *sessions) getOrCreate(group, id string) *session {
	if client := s.byGroup[group][id]; client != nil || id == "" {
		return client
	}
	if s.count == maxSessions {
		s.completeSince = time.Now()
		return nil
	}
	if s.byGroup[group] == nil {
		s.byGroup[strings.Clone(group)] = make(map[string]*session)
	}
	client := &session{lastHeard: time.Now(), ended: make(chan struct{})}
	s.byGroup[group][strings.Clone(id)] = client
	s.count++
	return client
}

// startGracePeriod gives a client whose connection broke a time in which to call again.
func (s *sessions) startGracePeriod(group, id string, grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client := s.getOrCreate(group, id); client != nil && !client.expired() {
		client.expiresAt = time.Now().Add(grace)
	}
}

// end expires a session now. The session stays in the table, since a poll in flight may still lease.
func (s *sessions) end(group, id string, unregistered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client := s.getOrCreate(group, id); client != nil {
		close(client.ended)
		client.expiresAt, client.ended, client.unregistered = time.Now(), make(chan struct{}), unregistered
	}
}

// liveIDs lists a group's live consumers, in order.
func (s *sessions) liveIDs(group string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, client := range s.byGroup[group] {
		if client.live() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// discountStall must be called once in each period. If the call is late, the process or its
// machine was frozen and could hear nobody, so the delay does not count as any client's silence.
func (s *sessions) discountStall(period time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	stall := now.Sub(s.checkedAt) - period
	if s.checkedAt = now; stall < period {
		return
	}
	shift := func(at *time.Time) { *at = at.Add(min(stall, now.Sub(*at))) }
	shift(&s.completeSince)
	for _, clients := range s.byGroup {
		for _, client := range clients {
			shift(&client.lastHeard)
		}
	}
}

// removeSilent drops the sessions that have been silent for longer than any timeout.
func (s *sessions) removeSilent(liteTimeout time.Duration, broadcastTimeouts map[string]time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for group, clients := range s.byGroup {
		for id, client := range clients {
			if !client.heardWithin(max(liteTimeout, sessionTimeout)) && (client.unregistered || !client.heardWithin(broadcastTimeouts[group])) {
				delete(clients, id)
				s.count--
			}
		}
		if len(clients) == 0 {
			delete(s.byGroup, group)
		}
	}
}

// silentFor returns a test for the clients not heard from within a timeout.
func (s *sessions) silentFor(timeout time.Duration) func(group, id string) bool {
	return func(group, id string) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return time.Since(s.completeSince) >= timeout && !s.byGroup[group][id].heardWithin(timeout)
	}
}

// silence is a lower bound on how long a client has not been heard from.
func (s *sessions) silence(group, id string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.silenceLocked(s.byGroup[group][id])
}

func (s *sessions) silenceLocked(client *session) time.Duration {
	switch {
	case client == nil:
		return time.Since(s.completeSince)
	case client.calls > 0:
		return 0
	}
	return time.Since(client.lastHeard)
}

// losesLeases reports whether a push consumer has gone.
func (s *sessions) losesLeases(group, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := s.byGroup[group][id]
	return client.expired() || time.Since(s.completeSince) >= sessionTimeout && !client.heardWithin(sessionTimeout)
}

// losesMembership reports whether a broadcast group's client has gone.
func (s *sessions) losesMembership(quiet plan.QuietClient) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	client, timeout := s.byGroup[quiet.Group][quiet.ClientID], quiet.Timeout
	if client != nil && client.unregistered { // A poll that was in flight has made it a member again.
		return client.calls == 0
	}
	if quiet.Heartbeats && !client.expired() { // A live client is silent between two heartbeats.
		timeout = max(timeout, sessionTimeout)
	}
	return min(s.silenceLocked(client), quiet.Idle) >= timeout
}

// calledRecently reports whether a consumer has begun a call within recentCall.
func (s *sessions) calledRecently(group, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := s.byGroup[group][id]
	return client != nil && !client.expired() && time.Since(client.lastCalled) < recentCall
}

// justUnregistered reports whether a heartbeat from a client may be older than its unregister call.
func (s *sessions) justUnregistered(group, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := s.byGroup[group][id]
	return client != nil && client.unregistered && time.Since(client.expiresAt) < lateHeartbeat
}
