package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm"
	store "github.com/ferrymq/ferry/internal/disk"
)

const (
	// firstScrub follows a start, which checks only part of a large state.
	firstScrub = time.Minute
	// scrubRest is how many times as long as it has worked a routine scrub rests.
	scrubRest = 9
)

// suspects is the files that a read or the scrub has doubts about.
type suspects struct {
	mu     sync.Mutex
	names  map[string]bool
	raised signal
}

// suspect has a file of the state checked, or all of them if name is empty.
func (n *Node) suspect(name string) {
	s := &n.suspects
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names == nil {
		s.names = map[string]bool{}
	}
	s.names[name] = true
	s.raised.raise()
}

// take selects the suspects so far, and forgets them.
func (s *suspects) take(files []fsm.File) (picked []fsm.File, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := maps.Clone(s.names)
	clear(s.names)
	if names[""] {
		return files, true
	}
	return slices.DeleteFunc(files, func(file fsm.File) bool { return !names[file.Name] }), false
}

func (n *Node) scrubWhenDue() {
	for pause := min(firstScrub, n.tuning.ScrubEvery); n.rest(pause); pause = n.tuning.ScrubEvery {
		n.scrub()
	}
}

// scrub finds damage in what nobody reads, while another node still has a sound copy.
func (n *Node) scrub() {
	if n.acquire(n.ctx, n.lifecycle, busyLifecycle) != nil {
		return
	}
	n.noteRewrite(n.store.Snapshots.Mend())
	n.noteRewrite(n.store.Log.MendMark())
	n.lifecycle.release()
	n.noteRewrite(n.dir.Mend())
	n.store.Scrub(n.ctx)
	if n.fsm.CheckKeyed() != nil {
		n.suspect("")
	}
	for _, file := range n.stateFiles() {
		started := time.Now()
		if stateFolder(n.dir).Check(file) != nil {
			n.suspect(file.Name)
		}
		if !n.rest(scrubRest * time.Since(started)) {
			return
		}
	}
	n.metrics.Scrubs.Inc()
}

// noteRewrite reports on a small file whose content the node still had.
func (n *Node) noteRewrite(damaged bool, err error) {
	if damaged {
		n.metrics.DamageFound.Inc()
	}
	if err != nil {
		n.complaints.Error("cannot check or rewrite a file", "error", err)
	} else if damaged {
		n.metrics.Repairs.WithLabelValues("rewrite").Inc()
		n.logger.Warn("repaired damage", "by", "rewrite")
	}
}

func (n *Node) savedFiles() []fsm.File {
	files, _ := fsm.Files(n.store.Snapshots.Newest().Manifest) // The state was made from it.
	return files
}

// stateFiles lists the last checkpoint's files, and the commit log as it is now.
func (n *Node) stateFiles() []fsm.File {
	files, listed := n.fsm.Segments(), map[string]bool{}
	for _, segment := range files {
		listed[segment.Name] = true
	}
	return append(files, slices.DeleteFunc(n.savedFiles(), func(file fsm.File) bool { return listed[file.Name] })...)
}

// confirm checks files again while no checkpoint or install can replace them.
func (n *Node) confirm(list func() []fsm.File, suspects []fsm.File) (found *damageError) {
	if len(suspects) == 0 || n.acquire(n.ctx, n.lifecycle, busyLifecycle) != nil {
		return nil
	}
	defer n.lifecycle.release()
	n.rewriting.Lock()
	defer n.rewriting.Unlock()
	found, _ = errors.AsType[*damageError](findDamage(sameNames(suspects)(list()), stateFolder(n.dir).Check))
	return found
}

// tendDamage looks into suspects, and has the node repaired when the cluster can
// spare it. Until then it serves all that is sound, and does not lead if it can help it.
func (n *Node) tendDamage(known []fsm.File) {
	// After a repair that failed, the next is unlikely to do better at once.
	notBefore, pause := time.Now(), n.tuning.answerTimeout()
	if len(known) > 0 {
		notBefore = notBefore.Add(4 * n.tuning.patience())
	}
	for {
		if len(known) == 0 {
			select {
			case <-n.ctx.Done():
				return
			case <-n.suspects.raised:
			}
		}
		started := time.Now()
		found := n.investigate(known)
		worked := time.Since(started)
		if n.setDamaged(found != nil); found == nil {
			known, pause = nil, n.tuning.answerTimeout()
		} else {
			// Each try may fetch whole files from every peer.
			pause = min(pause*3/2, 4*n.tuning.patience())
			if len(found.files) > len(known) {
				n.logger.Error("found damage", "error", found)
			}
			if known = found.files; n.reopen != nil {
				n.stepAside()
				if time.Now().After(notBefore) && n.leaveIfRepairable(found) {
					return
				}
			}
		}
		if !n.rest(max(pause, scrubRest*worked)) {
			return
		}
	}
}

// investigate returns the damage among the suspects and the files known to be bad.
func (n *Node) investigate(known []fsm.File) *damageError {
	picked, all := n.suspects.take(n.stateFiles())
	// A first look takes no lock, so it may trip over a file that is being replaced.
	doubtful := slices.DeleteFunc(picked, func(file fsm.File) bool {
		return n.ctx.Err() != nil || stateFolder(n.dir).Check(file) == nil
	})
	found := n.confirm(n.stateFiles, append(doubtful, known...))
	if found == nil && all {
		if err := n.fsm.CheckKeyed(); store.IsDamage(err) {
			found = &damageError{cause: err}
		}
	}
	return found
}

func (n *Node) setDamaged(damaged bool) {
	n.damaged.Store(damaged)
	n.metrics.Damaged.Set(oneIf(damaged))
}

// stepAside has a sound node lead, if there is one.
func (n *Node) stepAside() {
	if !n.Leadership().Local {
		return
	}
	if _, err := n.Transfer(n.ctx, ""); err != nil {
		n.complaints.Warn("this node leads though it has damaged files", "reason", err)
	}
}

// leaveIfRepairable stops the node if it needs only a moment, or will not be missed.
func (n *Node) leaveIfRepairable(found *damageError) bool {
	// What no checkpoint holds is made anew from the Raft log.
	saved := n.confirm(n.savedFiles, found.files)
	if saved != nil && !n.canBeSpared() {
		if err := fetchFiles(n.ctx, n.dir, n.transport, n.tuning, saved.files); err != nil {
			n.complaints.Warn("cannot repair this node yet", "reason", fmt.Errorf("the cluster needs its vote, and %w", err))
			return false
		}
	}
	n.fail(cmp.Or(saved, found))
	return true
}

// canBeSpared reports whether the other voters that are ready make a majority.
func (n *Node) canBeSpared() bool {
	voters, ready := n.roster().voters(), 0
	for _, answer := range n.probeAll(n.ctx, voters.without(n.self.Id)) {
		if answer.GetReady() {
			ready++
		}
	}
	return ready > len(voters)/2
}
