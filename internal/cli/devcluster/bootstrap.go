package devcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// bootstrapTimeout leaves room for each node to replay its log.
const bootstrapTimeout = 5 * time.Minute

// bootstrap initialises a new cluster, joins whichever nodes do not vote yet, and adds the shards that it lacks.
func (c *Cluster) bootstrap(ctx context.Context, shards int) error {
	ctx, cancel := context.WithTimeout(ctx, bootstrapTimeout)
	defer cancel()
	identities := make([]*apipb.Identity, len(c.Members))
	for i, member := range c.Members {
		admin, err := member.AwaitAdmin(ctx)
		if err == nil {
			identities[i], err = admin.Identify(ctx, &apipb.Empty{})
		}
		if err != nil {
			return fmt.Errorf("cannot identify %s: %w", member.Name, err)
		}
	}
	if !slices.ContainsFunc(identities, func(identity *apipb.Identity) bool { return identity.ClusterId != "" }) {
		var err error
		if identities[0], err = c.Members[0].Admin().InitCluster(ctx, &apipb.Empty{}); err != nil {
			return fmt.Errorf("cannot initialise the cluster: %w", err)
		}
	}
	leader, status, err := c.awaitLeader(ctx)
	if err != nil {
		return err
	}
	for _, identity := range identities {
		if identity.ClusterId == "" || isLearner(status, identity.Member) {
			if _, err := leader.JoinCluster(ctx, identity.Member); err != nil {
				return fmt.Errorf("cannot join %s: %w", identity.Member.Name, err)
			}
		}
	}
	// A linearizable read waits until the leader has applied all earlier entries.
	if _, err = leader.GetSettings(ctx, &apipb.Empty{}); err != nil || shards < 2 {
		return err
	}
	return addShards(ctx, leader, shards)
}

func addShards(ctx context.Context, leader apipb.AdminServer, wanted int) error {
	for {
		list, err := leader.ListShards(ctx, &apipb.Empty{})
		if err != nil || len(list.Shards) >= wanted {
			return err
		}
		if _, err := leader.AddShard(ctx, &apipb.AddShardRequest{}); err != nil {
			return fmt.Errorf("cannot add a shard: %w", err)
		}
	}
}

// awaitLeader asks every node, since any one of them may have been removed.
func (c *Cluster) awaitLeader(ctx context.Context) (apipb.AdminServer, *apipb.ClusterStatusResponse, error) {
	for {
		for _, member := range c.Members {
			admin := member.Admin()
			if admin == nil {
				continue
			}
			if status, err := admin.ClusterStatus(ctx, &apipb.Empty{}); err == nil && status.Leader == member.Name {
				return admin, status, nil
			}
		}
		select {
		case <-ctx.Done():
			return nil, nil, errors.New("the nodes elected no leader; run again with --log-level info to see why")
		case <-time.After(25 * time.Millisecond):
		}
	}
}

func isLearner(status *apipb.ClusterStatusResponse, member *apipb.Member) bool {
	return slices.ContainsFunc(status.Nodes, func(node *apipb.NodeStatus) bool {
		return node.GetMember().GetId() == member.Id && node.Role == apipb.Role_ROLE_LEARNER
	})
}
