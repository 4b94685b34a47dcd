package httpapi

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	sessionTTL  = 12 * time.Hour
	maxSessions = 4096
	// Past sessionsEach, a sign-in evicts that user's oldest session, never another user's.
	sessionsEach = 16
)

type credential struct {
	Key    string `json:"key" doc:"An access key."`
	Secret string `json:"secret"`
}

type session struct {
	user credential
	ends time.Time
}

// sessions lets a browser keep a token in place of the secret. The token is not a cookie,
// since a cookie would also be sent to every other port of the node's host.
type sessions struct {
	mu sync.Mutex
	// open is keyed by the token's hash, so that look-up timing reveals nothing about a token.
	open map[[sha256.Size]byte]session
}

func (s *sessions) begin(user credential, now time.Time) (token string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = make(map[[sha256.Size]byte]session)
	}
	maps.DeleteFunc(s.open, func(_ [sha256.Size]byte, other session) bool { return !now.Before(other.ends) })
	var oldest [sha256.Size]byte
	own := 0
	for hash, other := range s.open {
		if other.user.Key == user.Key {
			if own++; own == 1 || other.ends.Before(s.open[oldest].ends) {
				oldest = hash
			}
		}
	}
	if own >= sessionsEach {
		delete(s.open, oldest)
	}
	if len(s.open) >= maxSessions {
		return "", fault.New(apipb.Code_OVERLOADED, "this node has %d sessions, which is its limit; sign in to another node", maxSessions)
	}
	token = rand.Text()
	s.open[sha256.Sum256([]byte(token))] = session{user: user, ends: now.Add(sessionTTL)}
	return token, nil
}

func (s *sessions) find(token string, now time.Time) (credential, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.open[sha256.Sum256([]byte(token))]; now.Before(found.ends) {
		return found.user, true
	}
	return credential{}, false
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, sha256.Sum256([]byte(token)))
}
