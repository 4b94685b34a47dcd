package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/admin"
	"github.com/ferrymq/ferry/transport/clientport"
	"github.com/ferrymq/ferry/transport/rocketmq"
)

const (
	// drainTime is how long calls under way may take to finish at a stop. It outlasts
	// the deadline that the official clients start with, 3 s.
	drainTime = 5 * time.Second
	// refusalTime is how long those that have not finished may take to be told so.
	refusalTime = time.Second
	// redialTime is how long gRPC clients shun an address that has refused them once.
	redialTime = 1500 * time.Millisecond
	// A node that needs more than maxRepairs in repairPeriod has a fault that they do not cure.
	maxRepairs   = 10
	repairPeriod = time.Minute
)

// life is the layers that stand on one opening of the replica. A repair ends it,
// and begins another.
type life struct {
	cluster  *cluster.Node
	broker   *broker.Broker
	guard    *access.Guard
	server   *clientport.Server
	protocol *rocketmq.Service
	// lasting is done from the moment the life begins to end.
	lasting context.Context
	expire  context.CancelFunc
}

// begin starts the first life, or the repair that must come before it.
func (n *Node) begin() error {
	replica, err := cluster.Open(n.replica)
	if cluster.NeedsRepair(err) && len(n.replica.Dir.Peers()) == 0 {
		// With nobody to wait for, the caller can have the result.
		replica, err = cluster.Repair(context.Background(), n.replica, err)
	} else if cluster.NeedsRepair(err) {
		if !cluster.HasDiverged(err) {
			n.logger.Error("found damage", "error", err)
		}
		n.ailment.Store(new(err))
		n.ailing <- err
		// A refused connection sends clients to another node at once.
		err = n.ports.client.Close()
	}
	if replica != nil {
		n.live(replica, n.ports.client)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- n.outlive(ctx) }()
	n.atStop(func() error {
		cancel()
		return <-ended
	})
	return nil
}

// live serves clients from a replica.
func (n *Node) live(replica *cluster.Node, listener net.Listener) {
	l := &life{cluster: replica}
	l.lasting, l.expire = context.WithCancel(context.Background())
	streams := rocketmq.NewStreams()
	l.broker = broker.New(broker.Config{
		Host: replica, Router: broker.SingleShard{Only: replica}, Forwarder: n.peers, Streams: cmp.Or[broker.Streams](n.config.Streams, streams),
		Memory: n.memory, Logger: n.logger.Named("broker"),
	})
	n.peers.HandleForwarded(l.broker.Serve)
	l.guard = n.newGuard(l)
	l.server = clientport.NewServer(clientport.Config{
		TLS: n.keyring.ForClients(), Shares: rocketmq.KeepsNothingOf, Logger: n.logger, Memory: n.memory, Refusal: rocketmq.RefuseUnread,
		Options: append(n.metrics.MeterCalls(rocketmq.Refusal), guardOtherServices(l.guard)...),
	})
	admin.Register(l.server, admin.Config{Backend: l.broker, Guard: l.guard})
	l.protocol = rocketmq.Register(l.server, rocketmq.Config{
		Broker: l.broker, Streams: streams, Guard: l.guard, Logger: n.logger.Named("rocketmq"), Problems: n.metrics.ClientProblems,
	})
	admin.RegisterBackups(l.server, admin.BackupConfig{Open: l.broker.Backup})
	n.registerHealth(l)
	n.serve("client", func() error { return l.server.Serve(n.clients.Apply(listener)) })
	n.lastGuard.Store(l.guard)
	n.life.Store(l)
}

// outlive has the node repaired whenever it needs it, until ctx ends.
func (n *Node) outlive(ctx context.Context) error {
	var repairs []time.Time
	for {
		select {
		case <-ctx.Done():
			return n.life.Load().end(drainTime)
		case cause := <-n.ailing:
			n.ailment.Store(&cause)
			// It is silent already, so no call under way can finish.
			err := n.life.Swap(nil).end(0)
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
	n.live(replica, listener)
	return nil
}

// Linger goes before a planned stop, and serves on until clients will try some other
// node. In a quick rolling restart they may still be shunning all the others.
func (n *Node) Linger() {
	if replica := n.Cluster(); replica != nil {
		if uptime, answered := replica.LongestPeerUptime(context.Background()); answered {
			time.Sleep(redialTime - uptime)
		}
	}
}

func (n *Node) fatal(cause error) {
	if n.config.Fatal == nil {
		os.Exit(1)
	}
	n.config.Fatal(cause)
}

// end gives the calls under way some time while the broker still works, and then
// fails those that are only waiting. A nil life has ended already.
func (l *life) end(grace time.Duration) error {
	if l == nil {
		return nil
	}
	l.expire()
	l.protocol.Close()
	l.broker.EndPolls()
	drained := make(chan struct{})
	go func() {
		l.server.GracefulStop()
		close(drained)
	}()
	for _, giveUp := range []func(){l.broker.Close, l.server.Stop} {
		select {
		case <-drained:
		case <-time.After(grace):
		}
		giveUp()
		grace = refusalTime
	}
	<-drained
	return l.cluster.Close()
}
