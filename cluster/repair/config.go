package repair

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Config describes the node that is repaired or monitored.
type Config struct {
	Dir       *datadir.Dir
	Self      *apipb.Member
	Transport rpc.Transport
	// PeerAddressOf, if set, says where else a peer may be, or "".
	PeerAddressOf func(name string) string
	Timeouts      timeouts.Set
	// Clock is the wall clock.
	Clock func() time.Time
	// SegmentBytes, if positive, lowers the size of the Raft log's segments.
	SegmentBytes int64
	// NoReserve says that the node keeps no reserve of disk space.
	NoReserve bool
	// Throttled is for what may go wrong several times a second.
	Logger, Throttled hclog.Logger
	Metrics           *metrics.Set
}

// Peers lists the folder's peers, and again each that is said to have moved.
func (c Config) Peers() []datadir.Peer {
	peers := slices.Clone(c.Dir.Peers())
	if c.PeerAddressOf == nil {
		return peers
	}
	for _, peer := range peers {
		if address := c.PeerAddressOf(peer.Name); address != "" && address != peer.Address {
			peer.Address = address
			peers = append(peers, peer)
		}
	}
	return peers
}

func (c Config) raftFiles() raftstore.Layout { return layout.Raft(c.Dir, c.SegmentBytes) }

// WithReserve lets the writes of a node that is not open draw on its reserve.
func (c Config) WithReserve(write func() error) error {
	if c.NoReserve {
		return write()
	}
	reserve := c.Dir.Reserve()
	if err := reserve.Open(func(error) bool { return false }); err != nil {
		return err
	}
	return errors.Join(write(), reserve.Close())
}

// NoteRewrite reports on the check of a small file, which is rewritten from memory if it is damaged.
func (c Config) NoteRewrite(damaged bool, err error) {
	if damaged {
		c.Metrics.DamageFound.Inc()
	}
	if err != nil {
		c.Throttled.Error("cannot check or rewrite a file", "error", err)
	} else if damaged {
		c.Metrics.Repairs.WithLabelValues("rewrite").Inc()
		c.Logger.Warn("repaired damage", "by", "rewrite")
	}
}
