package repair

import (
	"slices"
	"sync"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/fsm/snapshot"
)

// Suspects queues the files of the state that may be damaged, for a Monitor to check. It is safe
// for concurrent use.
type Suspects struct {
	mu    sync.Mutex
	names map[string]bool
	added lifecycle.Signal
}

// NewSuspects returns an empty queue.
func NewSuspects() *Suspects {
	return &Suspects{names: map[string]bool{}, added: lifecycle.NewSignal()}
}

// Add takes a file's name as a manifest has it, or "" for all files. It never blocks.
func (s *Suspects) Add(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names[name] = true
	s.added.Raise()
}

// take selects the suspects among files, and empties the queue.
func (s *Suspects) take(files []snapshot.File) (picked []snapshot.File, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.names)
	if s.names[""] {
		return files, true
	}
	return slices.DeleteFunc(files, func(file snapshot.File) bool { return !s.names[file.Name] }), false
}
