package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/classic"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

const (
	classicSendPeriod = 200 * time.Millisecond
	grpcSendPeriod    = 500 * time.Millisecond
	readerPeriod      = 250 * time.Millisecond
)

func (r *remoting) startProducers(ctx context.Context) {
	r.startClassic(ctx, "p", r.Topic, r.sendAnyKind)
	r.startClassic(ctx, "selector", r.ordered, func(sender *classic.Producer, p *producer, turn int) {
		count := 1
		if turn%5 == 0 {
			count = 2
		}
		sender.SendSelected(p.IntN(1000), p.newMessages(count, call.Message{}))
	})
	r.start("grpc", 1, func(a process) {
		p, groups := &producer{process: a}, &keys{}
		a.pace(ctx, grpcSendPeriod, func() {
			a.Send(ctx, r.Topic, p.newMessages(1, call.Message{}))
			a.Send(ctx, r.ordered, p.newMessages(1, call.Message{Group: groups.next(a)}))
		})
	})
}

// startClassic starts two producers of a topic. A producer's turn counts its sends.
func (r *remoting) startClassic(ctx context.Context, role, topic string, send func(_ *classic.Producer, _ *producer, turn int)) {
	for i := range 2 {
		a := r.process(role, i)
		checks := newDice(r.seed, a.name+" checks")
		sender := classic.NewProducer(r.clients, a.name, topic+"-producers", topic, func(id string) classic.Decision {
			if checks.chance(15) {
				return classic.Undecided // The broker must ask again.
			}
			return r.decision(id)
		})
		r.producers = append(r.producers, sender)
		r.tasks.Go(func() {
			p, turn := &producer{process: a}, 5*i
			a.pace(ctx, classicSendPeriod, func() { send(sender, p, turn); turn++ })
		})
	}
}

// sendAnyKind takes the kinds in turn, so that a short run has each of them.
func (r *remoting) sendAnyKind(sender *classic.Producer, p *producer, turn int) {
	messages := p.newMessages(1, call.Message{})
	switch turn % 10 {
	case 0:
		sender.Send(p.newMessages(2+p.IntN(3), call.Message{}))
	case 1:
		// An application may send one object twice. It keeps its id, and must be stored twice.
		sender.Send(messages)
		sender.Send(messages)
	case 2:
		sender.SendDelayed(messages[0], time.Second)
	case 7:
		sender.SendDelayed(messages[0], p.between(time.Millisecond, longestDelay))
	case 3, 5, 8:
		decision := r.decision(messages[0].ID)
		first := decision
		if p.chance(50) {
			first = classic.Undecided
		}
		if transaction := sender.SendHalf(messages[0], first); transaction != nil {
			r.retryLater(func(context.Context) bool { return sender.End(transaction, decision) })
		}
	default:
		sender.Send(messages)
	}
}

// decision is how a message's transaction ends, whoever is asked.
func (r *remoting) decision(id string) classic.Decision {
	if wire.Random(r.seed, "verdict "+id).IntN(100) < 50 {
		return classic.Commit
	}
	return classic.Rollback
}

// startOutsiders has each unauthorized user send and pull.
func (r *remoting) startOutsiders(ctx context.Context) {
	for role, user := range outsiders(r.clients.Security) {
		p := &producer{process: r.process(role, 0)}
		r.spec.Unauthorized = append(r.spec.Unauthorized, p.name)
		r.tasks.Go(func() {
			outsider := classic.NewClient(r.clients.As(user), p.name)
			defer outsider.Close()
			p.pace(ctx, time.Second, func() {
				addresses := r.clients.Addresses()
				outsider.SendAndPull(addresses[p.IntN(len(addresses))], r.Topic, r.readerGroup(), p.newMessages(1, call.Message{}))
			})
		})
	}
}
