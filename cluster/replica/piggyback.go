package replica

import (
	"context"

	"github.com/ferrymq/ferry/internal/proposal"
)

// maxPiggybacks bounds what one entry pays for a trigger that very many wait for.
const maxPiggybacks = 64

// Trigger is a key that pairs a piggyback with a proposal. Its meaning is the caller's.
type Trigger struct {
	Name string
	ID   uint64
}

// Piggyback is a command that gets no entry of its own. It goes at the end of the next entry
// that has a proposal with one of its triggers, which saves a round of Raft.
type Piggyback struct {
	proposer *proposer
	triggers [2]Trigger
	request  *proposal.Request
	taken    chan struct{}
}

// piggybacks has those that wait, under each of their triggers. The proposer's lock guards it.
type piggybacks map[Trigger]map[*Piggyback]struct{}

// Piggyback offers a command until it is taken or withdrawn.
func (l *Leader) Piggyback(command []byte, triggers [2]Trigger) *Piggyback {
	offer := &Piggyback{l.proposer, triggers, proposal.NewRequest(command), make(chan struct{})}
	l.proposer.mu.Lock()
	defer l.proposer.mu.Unlock()
	l.proposer.piggybacks.add(offer)
	return offer
}

// Taken is closed once the command is in an entry.
func (p *Piggyback) Taken() <-chan struct{} { return p.taken }

// Withdraw takes the offer back. If it is too late for that, it reports false, and
// Wait has the result.
func (p *Piggyback) Withdraw() bool {
	p.proposer.mu.Lock()
	defer p.proposer.mu.Unlock()
	select {
	case <-p.taken:
		return false
	default:
		p.proposer.piggybacks.remove(p)
		return true
	}
}

// Wait answers as Propose does.
func (p *Piggyback) Wait(ctx context.Context) (result any, err error) { return p.request.Wait(ctx) }

func (waiting piggybacks) add(offer *Piggyback) {
	for _, trigger := range offer.triggers {
		if waiting[trigger] == nil {
			waiting[trigger] = map[*Piggyback]struct{}{}
		}
		waiting[trigger][offer] = struct{}{}
	}
}

func (waiting piggybacks) remove(offer *Piggyback) {
	for _, trigger := range offer.triggers {
		if delete(waiting[trigger], offer); len(waiting[trigger]) == 0 {
			delete(waiting, trigger)
		}
	}
}

func (waiting piggybacks) take(triggers []Trigger) (requests []*proposal.Request, bytes int) {
	for _, trigger := range triggers {
		for offer := range waiting[trigger] {
			if len(requests) == maxPiggybacks {
				return requests, bytes
			}
			waiting.remove(offer)
			close(offer.taken)
			requests, bytes = append(requests, offer.request), bytes+offer.request.Size()+requestOverhead
		}
	}
	return requests, bytes
}
