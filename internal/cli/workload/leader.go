package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A Dialer connects to servers with the caller's credentials.
type Dialer func(servers ...string) (*adminclient.Client, error)

// LeaderAddress returns an address at which this machine reaches the leader, or
// "" if there is none, as behind a port mapping.
func LeaderAddress(ctx context.Context, cluster *adminclient.Client, dial Dialer) (string, error) {
	// This call needs a leader, so it waits for any election to end.
	if _, err := cluster.GetSettings(ctx, &apipb.Empty{}); err != nil {
		return "", err
	}
	status, err := cluster.ClusterStatus(ctx, &apipb.Empty{})
	if err != nil {
		return "", err
	}
	for _, node := range status.Nodes {
		leader := node.GetMember()
		if leader.GetName() != status.Leader {
			continue
		}
		for _, address := range []string{cluster.Address(), adminclient.AddressOf(leader)} {
			if answersAs(ctx, dial, address, leader.GetId()) {
				return address, nil
			}
		}
	}
	return "", nil
}

// answersAs reports whether the node at address has the given id. From this machine the address
// may lead to another cluster.
func answersAs(ctx context.Context, dial Dialer, address, id string) bool {
	node, err := dial(address)
	if err != nil {
		return false
	}
	defer node.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	identity, err := node.Identify(ctx, &apipb.Empty{})
	return err == nil && identity.GetMember().GetId() == id
}
