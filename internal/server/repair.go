package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/repair"
)

// A node that needs more than maxRepairs in repairPeriod has a fault that repairs do not cure.
const (
	maxRepairs   = 10
	repairPeriod = time.Minute
)

// open starts the first instance, or the repair that must come before it.
func (n *Node) open() error {
	replica, err := cluster.Open(n.replica)
	if repair.Needed(err) && len(n.replica.Dir.Peers()) == 0 {
		// With no peer to wait for, the repair is quick, so Start can report its result.
		replica, err = cluster.Repair(context.Background(), n.replica, err)
	} else if repair.Needed(err) {
		if !repair.IsDiverged(err) {
			n.logger.Error("found damage", "error", err)
		}
		n.repairCause.Store(new(err))
		n.repairNeeded <- err
		// Close the client port, so that clients fail over to another node at once.
		err = n.ports.client.Close()
	}
	if replica != nil {
		n.startInstance(replica, n.ports.client)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- n.supervise(ctx) }()
	n.atStop(func() error {
		cancel()
		return <-ended
	})
	return nil
}

// supervise repairs the node whenever it needs that, and stops the instance when ctx ends.
func (n *Node) supervise(ctx context.Context) error {
	var repairs []time.Time
	for {
		select {
		case <-ctx.Done():
			return n.current.Load().stop(drainTime)
		case cause := <-n.repairNeeded:
			n.repairCause.Store(&cause)
			// The replica has stopped already, so no call in flight can finish.
			err := n.current.Swap(nil).stop(0)
			repairs = append(slices.DeleteFunc(repairs, func(at time.Time) bool { return time.Since(at) > repairPeriod }), time.Now())
			if len(repairs) > maxRepairs {
				err = fmt.Errorf("%w; %d repairs in %s have not cured it", cause, maxRepairs, repairPeriod)
			}
			if err == nil {
				err = n.repair(ctx, cause)
			}
			if err != nil && ctx.Err() == nil {
				n.logger.Error("this node cannot be repaired", "error", err)
				n.fatal(err)
			}
		}
	}
}

func (n *Node) repair(ctx context.Context, cause error) error {
	replica, err := cluster.Repair(ctx, n.replica, cause)
	if err != nil {
		return err
	}
	listener, err := listen("--listen", n.Address())
	if err != nil {
		return errors.Join(err, replica.Close())
	}
	n.startInstance(replica, listener)
	return nil
}

func (n *Node) fatal(cause error) {
	if n.config.Fatal == nil {
		os.Exit(1)
	}
	n.config.Fatal(cause)
}
