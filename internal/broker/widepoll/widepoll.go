// Package widepoll serves one receive from a topic of several shards. It waits on all of them
// without leasing, and leases from one, so a receive that ends early leaves no lease behind.
//
// It first asks every shard what it has. That ties a new group to each, and finds the leases of a
// repeated attempt id before any others are taken. Among the shards that have something it chooses
// at random, so none starves.
package widepoll

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// patience is how long the first question to one shard may hold up the messages of the others.
	patience = time.Second
	// electionTime is how long a shard's silence may keep a receive that has found nothing beyond its wait.
	electionTime = 5 * time.Second
	// longestPause spaces the tries on a shard that has messages, but none for this consumer.
	longestPause = 50 * time.Millisecond
)

// Shard is one receive's calls to one shard. Each waits through an election until its context ends.
type Shard interface {
	// Peek does not wait for a message, and Watch does until the receive's wait ends.
	Peek(context.Context) (*forwardpb.Prospect, error)
	Watch(context.Context) (*forwardpb.Prospect, error)
	// Take leases what is there.
	Take(context.Context) (*apipb.ReceiveResponse, error)
	// SilentFor is how long the shard is known not to have answered, as from NoteSilence.
	SilentFor() time.Duration
	NoteSilence(since time.Time)
}

// Troubled reports whether an error is one shard's own, so that another may serve the call.
func Troubled(err error) bool {
	code := fault.CodeOf(err)
	return fault.Transient(err) || code == apipb.Code_OVERLOADED || code == apipb.Code_DAMAGED || code == apipb.Code_DISK_FULL
}

type stage int

const (
	peeking stage = iota
	empty
	watching
	ready
	failed
)

type source struct {
	Shard
	stage stage
	pause time.Duration
}

type answer struct {
	from     *source
	prospect *forwardpb.Prospect
	err      error
}

type poll struct {
	sources []*source
	end     time.Time
	// answers has room for every source, each of which has at most one question open.
	answers chan answer
	// patient is set until patience has passed.
	patient bool
	// trouble is the first error of a shard that has been left out.
	trouble error
}

// Run returns the first messages that any shard gives. With none by the end of the wait, or once
// stopping is closed, it returns an empty response, or the error of a shard that might have had some.
func Run(ctx context.Context, shards []Shard, end time.Time, stopping <-chan struct{}) (*apipb.ReceiveResponse, error) {
	p := &poll{end: end, answers: make(chan answer, len(shards)), patient: true}
	questions, endQuestions := context.WithDeadline(ctx, end.Add(electionTime))
	defer endQuestions()
	for _, at := range rand.Perm(len(shards)) {
		from := &source{Shard: shards[at]}
		p.sources = append(p.sources, from)
		go p.peek(questions, from)
	}
	impatient := time.After(patience)
	for {
		var stopped <-chan struct{}
		if p.surveyed() {
			if from := p.first(ready); from != nil {
				if response, err := p.take(ctx, from); response != nil || err != nil {
					return response, err
				}
				continue
			}
			if p.watchEmpty(questions); p.first(peeking) == nil && p.first(watching) == nil {
				return &apipb.ReceiveResponse{}, p.trouble
			}
			stopped = stopping
		}
		select {
		case got := <-p.answers:
			if response, err := p.note(ctx, got); response != nil || err != nil {
				return response, err
			}
		case <-impatient:
			p.losePatience()
		case <-stopped:
			return &apipb.ReceiveResponse{}, nil
		}
	}
}

func (p *poll) peek(ctx context.Context, from *source) {
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(p.end), electionTime-from.SilentFor(), patience))
	defer cancel()
	p.ask(ctx, from, from.Peek, 0)
}

func (p *poll) ask(ctx context.Context, from *source, question func(context.Context) (*forwardpb.Prospect, error), after time.Duration) {
	time.Sleep(after)
	prospect, err := question(ctx)
	p.answers <- answer{from, prospect, err}
}

func (p *poll) first(at stage) *source {
	if i := slices.IndexFunc(p.sources, func(s *source) bool { return s.stage == at }); i >= 0 {
		return p.sources[i]
	}
	return nil
}

// surveyed reports whether every shard that is worth waiting for has said what it has.
func (p *poll) surveyed() bool {
	return !p.patient || !slices.ContainsFunc(p.sources, func(s *source) bool { return s.stage == peeking && s.SilentFor() < patience })
}

func (p *poll) losePatience() {
	p.patient = false
	for _, from := range p.sources {
		if from.stage == peeking {
			from.NoteSilence(time.Now().Add(-patience))
		}
	}
}

func (p *poll) watchEmpty(ctx context.Context) {
	for _, from := range p.sources {
		if left := time.Until(p.end); from.stage == empty && left > 0 {
			from.stage = watching
			go p.ask(ctx, from, from.Watch, min(from.pause, left))
		}
	}
}

// note and take return a response or an error only to end the receive.
func (p *poll) note(ctx context.Context, got answer) (*apipb.ReceiveResponse, error) {
	switch got.from.stage = empty; {
	case got.err != nil:
		return nil, p.leaveOut(got.from, got.err)
	case got.prospect.NeedsOwnId || got.prospect.Unregistered:
		return &apipb.ReceiveResponse{NeedsOwnId: got.prospect.NeedsOwnId}, nil
	case got.prospect.Repeat:
		return got.from.Take(ctx)
	case got.prospect.Ready:
		got.from.stage = ready
	}
	return nil, nil
}

func (p *poll) take(ctx context.Context, from *source) (*apipb.ReceiveResponse, error) {
	response, err := from.Take(ctx)
	switch {
	case fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN: // It may have leased, and the attempt id must find that again.
		return nil, err
	case err != nil:
		return nil, p.leaveOut(from, err)
	case len(response.Deliveries) > 0 || len(response.TooLarge) > 0 || response.NeedsOwnId:
		return response, nil
	}
	from.stage, from.pause = empty, min(2*from.pause+time.Millisecond, longestPause)
	return nil, nil
}

// leaveOut returns an error that any shard would have given.
func (p *poll) leaveOut(from *source, err error) error {
	if !Troubled(err) {
		return err
	}
	from.stage, p.trouble = failed, cmp.Or(p.trouble, err)
	return nil
}
