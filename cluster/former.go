package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/forming"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Forming has an empty node form or join a cluster with no command. See package forming.
type Forming struct {
	// Join is the client addresses of the first nodes. Without it, the rest is unused.
	Join []string
	// AdminSecret, if set, is for the first administrator of a cluster that has never had a user.
	AdminSecret string
	Network     FormingNetwork
	// EnterCatalog is told when a cluster that has been split admits the node. This replica then stays
	// empty, and goes on asking until it is closed.
	EnterCatalog func(datadir.Entry)
}

// FormingNetwork is what a node with no cluster needs besides rpc.Transport.
type FormingNetwork interface {
	// Identify asks which node has a client address now.
	Identify(ctx context.Context, address string) (*apipb.Member, error)
	// LastCaller is the cluster that last called this node while it had none, and when.
	LastCaller() (clusterID string, at time.Time)
}

// A reason for waiting is logged this often: the first if it has changed, else the second.
const logNewReasonAfter, logReasonAgainAfter = 5 * time.Second, time.Minute

// former takes a node from an empty folder to a vote, by its join list.
type former struct {
	*host
	config  Forming
	shard   *Shard
	repairs repair.Config

	view   atomic.Pointer[[]string]
	reason atomic.Pointer[string]
	// displaced wakes run, once the node must ask for its vote again.
	displaced chan struct{}
	// Only run uses these.
	logged   string
	loggedAt time.Time
}

func newFormer(h *host, shard *Shard, config Config) *former {
	f := &former{
		host: h, config: config.Forming, shard: shard, repairs: config.forRepair(),
		displaced: make(chan struct{}, 1), loggedAt: time.Now().Add(time.Second - logNewReasonAfter),
	}
	f.view.Store(new([]string))
	f.reason.Store(new("the nodes of --join to answer"))
	if h.dir.Joining() {
		f.reason.Store(new("its vote"))
	}
	return f
}

func (f *former) hasList() bool { return len(f.config.Join) > 0 }

// waitsFor is empty unless the node is on its way into a cluster by itself.
func (f *former) waitsFor() string {
	if f.hasList() && f.clusterID() == "" || f.dir.Joining() {
		return *f.reason.Load()
	}
	return ""
}

func (f *former) errWaiting() error {
	if reason := f.waitsFor(); reason != "" {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q is waiting for %s", f.self.Name, reason)
	}
	return nil
}

func (f *former) run() {
	began := time.Now()
	// A cluster that knows this address calls it within a few timeouts, which the first view must wait out.
	quiet := 6 * f.timeouts.Election
	for f.hasList() && f.clusterID() == "" {
		round := forming.Round{Self: f.self, Answers: f.survey()}
		if caller, at := f.config.Network.LastCaller(); time.Since(at) < quiet {
			round.CalledBy = caller
		}
		step := forming.Decide(round)
		if step.View != nil && time.Since(began) < quiet {
			step = forming.Step{Reason: "a moment, in case a running cluster calls it"}
		}
		f.view.Store(&step.View)
		if reason := f.take(step); reason != "" && !f.pause(reason, began) {
			return
		}
	}
	f.life.Go(f.checkList)
	for {
		for f.dir.Joining() {
			if err := f.askForVote(); err != nil && !f.pause(fmt.Sprintf("its vote (%v)", err), began) {
				return
			}
		}
		select {
		case <-f.displaced:
		case <-f.life.Context().Done():
			return
		}
	}
}

// reclaim has a node whose place another folder took ask for it back. It notes that first, since
// nothing would say so after a crash once the leader has swapped the two.
func (f *former) reclaim() {
	f.reason.Store(new("its vote"))
	if err := f.dir.BeginJoining(); err != nil {
		f.throttled.Error("cannot note that this node must join again", "error", err)
	}
	select {
	case f.displaced <- struct{}{}:
	default:
	}
}

// pause reports false once the node has stopped.
func (f *former) pause(reason string, began time.Time) bool {
	if f.life.Err() != nil {
		return false
	}
	f.reason.Store(&reason)
	if since := time.Since(f.loggedAt); since > logReasonAgainAfter || since > logNewReasonAfter && reason != f.logged {
		f.logger.Info("waiting for " + reason)
		f.logged, f.loggedAt = reason, time.Now()
	}
	if time.Since(began) > f.timeouts.Stall() {
		return f.life.Sleep(2 * f.timeouts.Election)
	}
	return f.life.Sleep(f.timeouts.Election / 2)
}

// survey asks each listed node on its peer port, so that no cluster is founded by nodes that
// could not replicate.
func (f *former) survey() []forming.Answer {
	ctx, cancel := context.WithTimeout(f.life.Context(), 3*f.timeouts.RPC())
	defer cancel()
	answers := make([]forming.Answer, len(f.config.Join))
	var calls sync.WaitGroup
	for i, address := range f.config.Join {
		calls.Go(func() {
			answer, err := f.surveyOne(ctx, address)
			answers[i] = forming.Answer{Address: address, SurveyResponse: answer, Err: err}
		})
	}
	calls.Wait()
	return answers
}

func (f *former) surveyOne(ctx context.Context, address string) (*peerpb.SurveyResponse, error) {
	found, err := f.config.Network.Identify(ctx, address)
	if err != nil {
		return nil, err
	}
	answer, err := f.peers.Transport.Peer(found.GetId(), found.GetPeerAddress()).Survey(ctx, &peerpb.SurveyRequest{})
	if err != nil {
		return nil, fmt.Errorf("its client port answers, and its peer port does not: %w", err)
	}
	for _, record := range append([]*apipb.Member{answer.Member}, answer.Founders...) {
		if err := member.Check(record); err != nil {
			return nil, err
		}
	}
	return answer, nil
}

// take returns what the node still waits for, if anything.
func (f *former) take(step forming.Step) (reason string) {
	var err error
	switch step.Action {
	case forming.Wait:
		return step.Reason
	case forming.Found:
		step.ClusterID = datadir.NewID()
		err = f.bootstrap(step)
	case forming.Follow:
		err = f.bootstrap(step)
	case forming.Ask:
		err = f.askToEnter(step)
	}
	if err != nil {
		return fmt.Sprintf("cluster %s to take it in (%v)", step.ClusterID, err)
	}
	return ""
}

func (f *former) bootstrap(step forming.Step) error {
	return f.shard.replica.Bootstrap(f.life.Context(), step.ClusterID, step.Founders, func() error {
		return f.dir.Enter(datadir.Entry{
			ClusterID: step.ClusterID, Epoch: member.FirstEpoch, Peers: discovery.PeersOf(step.Founders, f.self.Id), Founders: step.Founders,
		})
	})
}

// askToEnter binds the node only once a leader has recorded it, so a refused node stays free.
func (f *former) askToEnter(step forming.Step) (refusal error) {
	for _, other := range step.Members {
		ctx, cancel := context.WithTimeout(f.life.Context(), f.timeouts.Stall()+4*f.timeouts.RPC())
		answer, err := f.peers.Transport.Peer(other.Id, other.PeerAddress).Admit(ctx, &peerpb.AdmitRequest{
			Member: f.self, Listed: step.Listed, MostNodes: uint32(step.MostNodes), ListLength: uint32(len(f.config.Join)), Found: step.Found,
		})
		cancel()
		if err == nil {
			entry := datadir.Entry{ClusterID: step.ClusterID, Epoch: answer.Epoch, Peers: discovery.PeersOf(answer.Members, f.self.Id), Joining: true}
			if answer.Split {
				f.config.EnterCatalog(entry)
				return errors.New("this node is making its replica of the catalog")
			}
			f.reason.Store(new("its vote"))
			return f.shard.replica.Enter(f.life.Context(), step.ClusterID, func() error { return f.dir.Enter(entry) })
		}
		if refusal = cmp.Or(refusal, err); !fault.Transient(err) {
			return err
		}
	}
	return refusal
}

// askForVote is final once the node has been removed: only an operator adds it again.
func (f *former) askForVote() error {
	answer, err := repair.AskToRejoin(f.life.Context(), f.repairs, f.timeouts.Stall(), &peerpb.RejoinRequest{Member: f.self, Epoch: f.epoch()})
	switch {
	case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
		f.logger.Warn("this node was removed while it was joining")
	case err != nil:
		return err
	case answer.Epoch != f.epoch():
		f.noticeEpoch(answer.Epoch)
		return fault.New(apipb.Code_UNAVAILABLE, "the cluster has been recovered")
	default:
		f.logger.Info("this node has caught up", "votes", f.shard.replica.Servers().Voters().Has(f.self.Id))
	}
	return f.dir.Joined()
}

// checkList warns of a list that would mislead the node if it were wiped. It tries ever less
// often, until every listed node has answered.
func (f *former) checkList() {
	for pause, complete := f.timeouts.Stall(), !f.hasList(); !complete && f.life.Sleep(pause); pause *= 2 {
		complete = true
		nodes := len(f.shard.replica.Servers())
		for _, answer := range f.survey() {
			switch {
			case answer.Err != nil:
				complete = false
			case answer.Member.Id == f.self.Id && nodes > forming.MostNodes(len(f.config.Join)):
				f.logger.Warn("--join should list most of the cluster's nodes", "listed", len(f.config.Join), "nodes", nodes)
			case answer.ClusterId != "" && answer.ClusterId != f.clusterID():
				f.logger.Warn("--join lists a node of another cluster; correct the list, or start that node on an empty folder",
					"address", answer.Address, "its_cluster", answer.ClusterId)
			}
		}
	}
}

// Survey answers a node that has a join list.
func (s *service) Survey(context.Context, *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	h := s.host
	if err := h.life.Err(); err != nil {
		return nil, err
	}
	answer := &peerpb.SurveyResponse{Member: h.self, Join: s.former.config.Join, View: *s.former.view.Load()}
	// The cluster is read first, so that a founder's is never sent without its founders.
	if answer.ClusterId = h.clusterID(); answer.ClusterId != "" {
		answer.Founders = h.dir.Founders()
	}
	return answer, nil
}
