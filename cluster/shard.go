package cluster

import (
	"context"

	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

// Shard is one Raft group's replica together with its state machine. This is where the broker's
// commands become the replica's opaque proposals.
type Shard struct {
	host    *host
	replica *replica.Replica
	fsm     *fsm.FSM
}

// Leadership is who leads a shard, as far as this node knows.
type Leadership = replica.Leadership

func (s *Shard) open(h *host, config Config, outcome repair.Outcome) (err error) {
	s.host = h
	if h.dir.Restored() {
		if err := backup.Seed(h.dir, config.raftFiles(), h.self); err != nil {
			return err
		}
	}
	encodedBarrier, err := fsm.Encode(barrier())
	if err != nil {
		return err
	}
	tuning := config.Tuning
	s.replica, err = replica.Open(replica.Config{
		Self: h.self, Layout: config.raftFiles(), HasCluster: func() bool { return h.clusterID() != "" },
		OpenMachine: func(manifest []byte, inFlight *proposal.Table) (_ replica.StateMachine, err error) {
			s.fsm, err = openFSM(h, config, outcome, manifest, inFlight)
			return machine{s.fsm, h}, err
		},
		Barrier: encodedBarrier, WatermarkPercent: s.watermarkPercent,
		Hooks: replica.Hooks{
			OnLead: func(leader *replica.Leader) { s.prepareToLead(leader, config) },
			// A node that moved and then won an election has had no need to announce itself.
			OnAppend:         func(leader *peerpb.Sender) { h.directory.SavePeer(leader.Id, leader.PeerAddress) },
			BeforeCheckpoint: s.savePeers,
		},
		Life: h.life, Peers: h.peers, Clock: h.clock, Disk: h.disk, Logger: h.logger, Metrics: h.metrics, Timeouts: h.timeouts,
		Sizes:          replica.Sizes{Checkpoint: tuning.CheckpointBytes, Trailing: tuning.TrailingBytes, Memory: tuning.MemoryBytes, Shards: config.Budgets.Shards},
		BeforeLogWrite: tuning.beforeLogWrite,
	})
	return err
}

// Propose replicates a command and returns what applying it gave. A Barrier command is the
// linearizable read: once it returns, the FSM reflects everything that was acknowledged before
// the call. See replica.Leader.Propose for the errors.
func (s *Shard) Propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	leader, err := s.leaderFor(command)
	if err != nil {
		return nil, err
	}
	return propose(ctx, leader, command)
}

// ProposeSend is Propose for the arguments of fsm.EncodeSend. It calls onQueued once a send that names this one cannot overtake it.
func (s *Shard) ProposeSend(ctx context.Context, produce *statepb.Produce, messages []*apipb.Message, onQueued func()) (*statepb.Result, error) {
	command := &statepb.Command{Kind: &statepb.Command_Produce{Produce: produce}}
	leader, err := s.leaderFor(command)
	if err != nil {
		return nil, err
	}
	encoded, err := fsm.EncodeSend(produce, messages)
	if err != nil {
		return nil, err
	}
	next := proposalOf(command, encoded)
	next.Token, next.After, next.OnQueued = produce.Token, produce.After, onQueued
	return asResult(leader.Propose(ctx, next))
}

func (s *Shard) leaderFor(command *statepb.Command) (*replica.Leader, error) {
	leader, err := s.replica.Leader()
	if err != nil {
		return nil, err
	}
	return leader, s.fsm.CheckLevel(command)
}

var admission = [...]replica.Class{fsm.ClassOrdinary: replica.Ordinary, fsm.ClassSend: replica.Send, fsm.ClassCopy: replica.Copy}

func propose(ctx context.Context, leader *replica.Leader, command *statepb.Command) (*statepb.Result, error) {
	encoded, err := fsm.Encode(command)
	if err != nil {
		return nil, err
	}
	return asResult(leader.Propose(ctx, proposalOf(command, encoded)))
}

func proposalOf(command *statepb.Command, encoded []byte) replica.Proposal {
	return replica.Proposal{Command: encoded, Class: admission[fsm.ClassOf(command)], Triggers: triggersOf(command, len(encoded))}
}

func asResult(outcome any, err error) (*statepb.Result, error) {
	result, _ := outcome.(*statepb.Result)
	return result, err
}

func barrier() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}}
}

// ShardID may be shardid.Catalog.
func (s *Shard) ShardID() uint32 { return s.host.shardID }

// FSM returns the state machine, for reading. It is the same for the Shard's life.
func (s *Shard) FSM() *fsm.FSM { return s.fsm }

// FreeBytes is how much more the fullest voter may store, or 0 unless this replica leads.
func (s *Shard) FreeBytes() uint64 {
	leader, err := s.replica.Leader()
	if err != nil {
		return 0
	}
	return leader.FreeBytes()
}

// Leadership is cheap enough to call for every request.
func (s *Shard) Leadership() Leadership { return s.replica.Leadership() }

// Now returns cluster time in Unix milliseconds: what would be stamped on an entry now. It is
// the local clock while that is within 250 ms of the voters' median, and the median otherwise.
// It may step back.
func (s *Shard) Now() int64 { return s.replica.Now() }

// AtRest calls do between two of this leader's entries, so that a step of the clock overtakes none.
func (s *Shard) AtRest(do func()) error {
	leader, err := s.replica.Leader()
	if err != nil {
		return err
	}
	return leader.AtRest(do)
}

// Checkpoint persists the state and compacts the Raft log now. It works on any node.
func (s *Shard) Checkpoint(ctx context.Context) error { return s.replica.Checkpoints().Take(ctx) }

func (s *Shard) watermarkPercent() uint32 { return s.fsm.Settings().GetDiskWatermarkPercent() }
