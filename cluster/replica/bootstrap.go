package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bootstrap makes a waiting replica one of the first voters of a new cluster, and leaves any
// other as it is. Each voter must be given the same list. Commit must make Config.HasCluster
// true, durably. That is the commit point: Raft never runs before it, and a replica that opens
// without a cluster discards Raft's files.
func (r *Replica) Bootstrap(ctx context.Context, clusterID string, voters []*apipb.Member, commit func() error) error {
	c := r.core
	return r.Enter(ctx, clusterID, func() error {
		if err := raft.BootstrapCluster(r.runner.config(), c.store.Log, c.store.Votes, r.runner.snapshots, nil, configurationOf(voters...)); err != nil {
			return err
		}
		return commit()
	})
}

// Enter is Bootstrap for a cluster that exists: the replica starts empty, and waits for its leader.
func (r *Replica) Enter(ctx context.Context, clusterID string, commit func() error) error {
	c := r.core
	if err := c.life.Acquire(ctx, r.checkpoints.lock); err != nil {
		return err
	}
	defer r.checkpoints.lock.Unlock()
	if c.hasCluster() {
		return nil
	}
	err := commit()
	if err == nil {
		c.logger.Info("this node now belongs to a cluster", "cluster_id", clusterID)
		err = r.runner.start()
	}
	if err != nil {
		c.life.Fail(fmt.Errorf("enter cluster %s: %w", clusterID, err))
	}
	return c.life.Failed()
}

// SeedFounder is Bootstrap's work on the new files of a replica that is not open.
func SeedFounder(files raftstore.Layout, selfID string, voters []*apipb.Member) error {
	config := raft.DefaultConfig()
	config.ProtocolVersion, config.LocalID = protocolVersion, raft.ServerID(selfID)
	return raftstore.With(files, func(store *raftstore.Store) error {
		return raft.BootstrapCluster(config, store.Log, store.Votes, raft.NewDiscardSnapshotStore(), nil, configurationOf(voters...))
	})
}

// Seed makes Raft's files anew, for a sole voter whose history starts at a snapshot. It can be
// repeated after a crash.
func Seed(files raftstore.Layout, snapshot raftstore.Snapshot, self *apipb.Member) error {
	snapshot.Configuration = configurationOf(self)
	return raftstore.Seed(files, &snapshot)
}

// AppendSoleVoter adds a configuration to the log of a replica that is not open. Raft uses the
// newest in its log, so the replica then elects itself, and commits all that came before.
func AppendSoleVoter(files raftstore.Layout, self *apipb.Member, now time.Time) error {
	return raftstore.With(files, func(store *raftstore.Store) error {
		return store.Log.StoreLog(&raft.Log{
			Index: store.End().Index + 1, Term: store.Votes.Term(), Type: raft.LogConfiguration, AppendedAt: now,
			Data: raft.EncodeConfiguration(configurationOf(self)),
		})
	})
}

func configurationOf(voters ...*apipb.Member) (configuration raft.Configuration) {
	for _, voter := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{
			Suffrage: raft.Voter, ID: raft.ServerID(voter.Id), Address: raft.ServerAddress(encodePeer(voter.Id, voter.PeerAddress)),
		})
	}
	return configuration
}
