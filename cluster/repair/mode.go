package repair

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// repairMode is the node as its peers see it during Run. It serves its files, so that nodes
// with different damage can repair each other. It also notes where its callers are: the repair
// may need them, and they may need this node to find each other. It refuses all else.
type repairMode struct {
	rpc.Refuser
	config    Config
	directory *discovery.Directory
}

func newRepairMode(config Config) repairMode {
	return repairMode{
		Refuser:   rpc.Refuser{Err: fault.New(apipb.Code_UNAVAILABLE, "node %q is being repaired", config.Dir.Name())},
		config:    config,
		directory: discovery.New(discovery.Config{Dir: config.Dir, Timeouts: config.Timeouts, Throttled: config.Throttled}),
	}
}

func (m repairMode) Fetch(_ context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	return ServeFetch(m.config.Dir, request)
}

func (m repairMode) Heartbeat(_ context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	if err := rpc.CheckSender(request.Leader, m.config.Dir.NodeID()); err != nil {
		return nil, err
	}
	m.directory.SavePeer(request.Leader.Id, request.Leader.PeerAddress)
	return nil, m.Err
}

func (m repairMode) Probe(_ context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return ProbeStopped(m.config.Dir, m.config.Clock(), request, m.Err)
}

func (m repairMode) Announce(_ context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	if err := member.Check(request.Member); err != nil {
		return nil, err
	}
	m.directory.NoteAnnouncement(request.Member, nil)
	return &peerpb.AnnounceResponse{PeerAddresses: m.directory.Targets(nil, "")}, nil
}

// ProbeStopped answers a probe of a node that has stopped. It returns refusal, except that it
// keeps a node that has diverged from passing for one that is merely down.
func ProbeStopped(dir *datadir.Dir, now time.Time, request *peerpb.ProbeRequest, refusal error) (*peerpb.ProbeResponse, error) {
	if _, diverged := dir.Diverged(); !diverged || !request.ForStatus {
		return nil, refusal
	}
	_, epoch := dir.Cluster()
	free, _ := dir.DiskFree() // The trouble matters more.
	return &peerpb.ProbeResponse{
		Epoch: epoch, Trouble: apipb.Trouble_TROUBLE_DIVERGED, DiskFree: free, ClockMs: now.UnixMilli(), SetAside: uint32(dir.CountSetAside()),
	}, nil
}
