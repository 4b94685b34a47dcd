package rpc

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Directory knows where the members are, and what operators call them.
type Directory interface {
	AddressOf(member.Server) string
	NameOf(id string) string
}

// Client reaches the members of a node's cluster. It is safe for concurrent use.
type Client struct {
	Transport Transport
	Directory
	// Local takes the calls for SelfID, with no network in between.
	SelfID string
	Local  Peer
	// Timeout bounds a probe.
	Timeout time.Duration
	// Epoch returns the node's history epoch. A peer in another counts as down, and
	// OtherEpoch is told of it.
	Epoch      func() uint64
	OtherEpoch func(epoch uint64)
}

// Probed is a peer's answer to a probe, or why there was none.
type Probed struct {
	*peerpb.ProbeResponse
	// ClockOffset is the peer's clock minus this machine's, in milliseconds.
	ClockOffset int64
	Err         error
}

// Peer returns the way to a server, which may be this node.
func (c *Client) Peer(server member.Server) Peer {
	if server.ID == c.SelfID {
		return c.Local
	}
	return c.Transport.Peer(server.ID, c.AddressOf(server))
}

// Probe asks a server how it is.
func (c *Client) Probe(ctx context.Context, server member.Server) Probed {
	return c.Ask(ctx, c.Peer(server), &peerpb.ProbeRequest{})
}

// ProbeAt is Probe for an address that the directory may not have.
func (c *Client) ProbeAt(ctx context.Context, id, address string) Probed {
	return c.Ask(ctx, c.Transport.Peer(id, address), &peerpb.ProbeRequest{})
}

// ProbeAll probes servers in parallel, and answers in their order.
func (c *Client) ProbeAll(ctx context.Context, servers member.Servers) []Probed {
	return c.AskAll(ctx, servers, &peerpb.ProbeRequest{})
}

// Ask is a probe that may ask for more than the usual answer.
func (c *Client) Ask(ctx context.Context, peer Peer, request *peerpb.ProbeRequest) Probed {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	answer, err := peer.Probe(ctx, request)
	if epoch := c.Epoch(); err == nil && answer.Epoch != epoch {
		c.OtherEpoch(answer.Epoch)
		answer, err = nil, fault.New(apipb.Code_UNAVAILABLE, "the peer is in history epoch %d, and this node in %d", answer.Epoch, epoch)
	}
	// The peer reads its clock last, so only the way back delays the reading. The way out
	// may have included making a connection.
	return Probed{ProbeResponse: answer, ClockOffset: answer.GetClockMs() - time.Now().UnixMilli(), Err: err}
}

// AskAll is Ask for several servers in parallel.
func (c *Client) AskAll(ctx context.Context, servers member.Servers, request *peerpb.ProbeRequest) []Probed {
	answers := make([]Probed, len(servers))
	var calls sync.WaitGroup
	for i, server := range servers {
		calls.Go(func() { answers[i] = c.Ask(ctx, c.Peer(server), request.CloneVT()) })
	}
	calls.Wait()
	return answers
}
