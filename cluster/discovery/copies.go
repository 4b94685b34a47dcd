package discovery

import (
	"cmp"
	"context"
	"sync"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// CopyDetector refuses a copy of a data folder whose original still runs. The two could
// vote twice, and the leader would credit each with what the other had stored.
type CopyDetector struct {
	Self      *apipb.Member
	Directory *Directory
	// Identify returns the member with this id that runs at an address, or nil.
	Identify func(ctx context.Context, id, address string) *apipb.Member
}

// CheckMove probes the earlier addresses of a server that says that it is at a new one.
func (c CopyDetector) CheckMove(ctx context.Context, servers member.Servers, id, address string) error {
	if id == c.Self.Id {
		return errIfCopy(c.Self, address)
	}
	server, listed := servers.Find(id)
	if !listed {
		return nil
	}
	d := c.Directory
	earlier := distinct([]string{d.recordedAddress(server), d.AddressOf(server), d.savedAddress(id)})
	refusals := make([]error, len(earlier))
	var probes sync.WaitGroup
	for i, at := range earlier {
		if at != address {
			probes.Go(func() { refusals[i] = errIfCopy(c.Identify(ctx, id, at), address) })
		}
	}
	probes.Wait()
	if ctx.Err() != nil {
		return fault.New(apipb.Code_UNAVAILABLE, "there was no time to see whether node %q has left its old address; try again", d.NameOf(id))
	}
	return cmp.Or(refusals...)
}

// CheckCandidate costs an election nothing unless the candidate has moved unannounced.
func (c CopyDetector) CheckCandidate(ctx context.Context, servers member.Servers, candidate *peerpb.Sender) error {
	if candidate.PeerAddress == cmp.Or(c.Directory.announcedAddress(candidate.Id), c.Directory.savedAddress(candidate.Id)) {
		return nil
	}
	return c.CheckMove(ctx, servers, candidate.Id, candidate.PeerAddress)
}

// errIfCopy takes a nil original for one that is not running.
func errIfCopy(original *apipb.Member, address string) error {
	if original == nil || original.PeerAddress == address {
		return nil
	}
	return fault.New(apipb.Code_ALREADY_EXISTS, "node %q still runs at %s, so the one at %s must be a copy of its data folder; give that one an empty folder",
		original.Name, original.PeerAddress, fault.Quote(address))
}
