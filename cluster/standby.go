package cluster

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

const (
	// entryStandbys bounds what one send pays for a topic that very many groups read.
	entryStandbys = 64
	// A larger send takes no standby along, since its polls must find memory for their
	// replies before their leases begin.
	feedBytes = 256 << 10
)

// Standby is a lease command that has no entry of its own. It goes at the end of the
// next one that brings its topic a message, which saves the poll a round of Raft.
// A nil Standby is never taken.
type Standby struct {
	proposer *proposer
	feeds    [2]feed
	request  *proposal.Request
	taken    chan struct{}
}

// feed names a topic as a command does: a produce by name, and a fire by id.
type feed struct {
	name string
	id   uint64
}

// StandBy offers a lease command for a topic. It returns nil unless the node leads.
func (n *Node) StandBy(topicID uint64, lease *statepb.Command) *Standby {
	leading, err := n.serving()
	if err != nil {
		return nil
	}
	request, err := newRequest(lease)
	if err != nil {
		return nil
	}
	p := leading.proposer
	s := &Standby{p, [2]feed{{name: lease.GetLease().GetTopic()}, {id: topicID}}, request, make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, topic := range s.feeds {
		if p.standbys[topic] == nil {
			p.standbys[topic] = map[*Standby]struct{}{}
		}
		p.standbys[topic][s] = struct{}{}
	}
	return s
}

// Taken is closed once the command is in an entry.
func (s *Standby) Taken() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.taken
}

// Withdraw takes the offer back. If it is too late for that, it reports false, and
// Wait has the result.
func (s *Standby) Withdraw() bool {
	if s == nil {
		return true
	}
	s.proposer.mu.Lock()
	defer s.proposer.mu.Unlock()
	select {
	case <-s.taken:
		return false
	default:
		s.unlist()
		return true
	}
}

// Wait answers as Propose does.
func (s *Standby) Wait(ctx context.Context) (*statepb.Result, error) { return wait(ctx, s.request) }

func (s *Standby) unlist() {
	for _, topic := range s.feeds {
		if delete(s.proposer.standbys[topic], s); len(s.proposer.standbys[topic]) == 0 {
			delete(s.proposer.standbys, topic)
		}
	}
}

// feedsOf returns the topics in which a command is likely to make a message visible.
func feedsOf(command *statepb.Command, bytes int) (feeds []feed) {
	for _, share := range command.GetFire().GetShares() {
		feeds = append(feeds, feed{id: share.TopicId})
	}
	if produce := command.GetProduce(); bytes <= feedBytes && slices.ContainsFunc(produce.GetMessages(), isVisibleAtOnce) {
		feeds = append(feeds, feed{name: produce.Topic})
	}
	return feeds
}

func isVisibleAtOnce(message *statepb.Produced) bool {
	return message.DueMs == nil && message.Type != apipb.TopicType_TOPIC_TYPE_TRANSACTION
}

// takeStandbys needs the proposer's lock.
func (p *proposer) takeStandbys(feeds []feed) (requests []*proposal.Request, bytes int) {
	for _, topic := range feeds {
		for s := range p.standbys[topic] {
			if len(requests) == entryStandbys {
				return requests, bytes
			}
			s.unlist()
			close(s.taken)
			requests, bytes = append(requests, s.request), bytes+s.request.Size()+requestOverhead
		}
	}
	return requests, bytes
}
