package rocketmq

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/remoting"
)

// getSyncState is a request that only the controller takes.
const getSyncState = 1006

var syncStateRequest = remoting.NewFrame(getSyncState, []byte(`["`+brokerName+`"]`))

// KillLeader sends SIGKILL to the master broker. It first calls Heal, which can
// take many seconds, so time a failover from when it returns.
func (c *Cluster) KillLeader(ctx context.Context) error {
	master, err := c.heal(ctx)
	if err != nil {
		return err
	}
	master.kill()
	return nil
}

// Heal restarts a broker that KillLeader left dead, and waits until any of the
// three could take over.
func (c *Cluster) Heal(ctx context.Context) error {
	_, err := c.heal(ctx)
	return err
}

func (c *Cluster) heal(ctx context.Context) (master *server, err error) {
	if master, err = c.startBrokers(ctx); err != nil {
		return nil, err
	}
	c.mu.Lock()
	lookups := slices.Clone(c.created)
	c.mu.Unlock()
	// Topics and groups are not in the log: replicas fetch them every few seconds.
	for _, broker := range c.brokers {
		for _, lookup := range lookups {
			if err := c.awaitSuccess(ctx, broker.name+" to copy the topics and groups", broker.address, lookup); err != nil {
				return nil, err
			}
		}
	}
	return master, nil
}

// startBrokers starts those that are not running, and waits until all are in sync.
func (c *Cluster) startBrokers(ctx context.Context) (*server, error) {
	for _, broker := range c.brokers {
		if _, running := broker.pid(); running {
			continue
		}
		if err := broker.start(); err != nil {
			return nil, err
		}
	}
	return c.awaitMaster(ctx, replicas)
}

// awaitMaster waits for a master with that many live brokers in sync, itself included.
func (c *Cluster) awaitMaster(ctx context.Context, inSync int) (master *server, err error) {
	err = c.await(ctx, fmt.Sprintf("a master with %d brokers in sync", inSync), func(ctx context.Context) error {
		address, live, err := syncState(ctx)
		if err != nil {
			return err
		}
		running := 0
		master = nil
		// The controller's view lags a kill.
		for _, broker := range c.brokers {
			if _, ok := broker.pid(); !ok || !slices.Contains(live, broker.address) {
				continue
			}
			running++
			if broker.address == address {
				master = broker
			}
		}
		if master == nil || running < inSync {
			return fmt.Errorf("the master is %q, and %v are in sync", address, live)
		}
		return nil
	})
	return master, err
}

// syncState asks the controller for the master and the live brokers in sync.
func syncState(ctx context.Context) (master string, live []string, err error) {
	body, err := call(ctx, controllerAddress, syncStateRequest)
	if err != nil {
		return "", nil, err
	}
	var reply struct {
		ReplicasInfoTable map[string]struct {
			MasterAddress  string
			InSyncReplicas []struct {
				BrokerAddress string
				Alive         bool
			}
		}
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return "", nil, fmt.Errorf("the controller's answer %q: %w", body, err)
	}
	state := reply.ReplicasInfoTable[brokerName]
	for _, replica := range state.InSyncReplicas {
		if replica.Alive {
			live = append(live, replica.BrokerAddress)
		}
	}
	return state.MasterAddress, live, nil
}
