package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/transport/peer"
)

// peerTimeout is how long a peer may be silent before it counts as lost, and how long live
// peers get to elect a leader.
const peerTimeout = 5 * time.Second

// checkNoLeader fails if any of a stopped node's peers knows a leader of a group. The root's peers
// are asked too, since a shard may have moved to them.
func checkNoLeader(ctx context.Context, root, dir *datadir.Dir, files certs.Files) error {
	peers, subject, copying := dir.Peers(), "the cluster", "a copy of it"
	if root.Split() {
		subject, copying = shardid.Name(dir.Shard()), "a copy of one shard"
		peers = slices.Concat(peers, slices.DeleteFunc(slices.Clone(root.Peers()), func(other datadir.Peer) bool {
			return slices.ContainsFunc(dir.Peers(), func(asked datadir.Peer) bool { return asked.Address == other.Address })
		}))
	}
	return askPeers(ctx, peers, dir.Shard(), files, func(ctx context.Context, transport rpc.Transport, other datadir.Peer) error {
		if !cluster.NamesLeader(ctx, dir, transport, other) {
			return nil
		}
		return fault.New(apipb.Code_FAILED_PRECONDITION, "%s has a leader, says node %q at %s, and a recovery would undo what it has acknowledged since %s stopped. "+
			"Start this node with `ferry serve`, and it catches up. To read this folder apart from the cluster, recover %s with --separate. Nothing was changed",
			subject, other.Name, other.Address, dir.Name(), copying)
	})
}

// checkNoReplica fails if any of a stopped node's peers has a replica of a shard.
func checkNoReplica(ctx context.Context, root *datadir.Dir, shard uint32, files certs.Files) error {
	return askPeers(ctx, root.Peers(), shard, files, func(ctx context.Context, transport rpc.Transport, other datadir.Peer) error {
		if !cluster.HasHistory(ctx, root, transport, other) {
			return nil
		}
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q at %s still has a replica of %s; if that has no leader, stop that node and recover the shard there. Nothing was changed",
			other.Name, other.Address, shardid.Name(shard))
	})
}

// question asks one peer about one group, and returns why a recovery must not go on.
type question func(context.Context, rpc.Transport, datadir.Peer) error

// askPeers takes a peer that is up, but cannot be asked, to object.
func askPeers(ctx context.Context, peers []datadir.Peer, shard uint32, files certs.Files, ask question) error {
	refusals := make([]error, len(peers))
	var calls sync.WaitGroup
	for i, other := range peers {
		calls.Go(func() { refusals[i] = askPeer(ctx, other, shard, files, ask) })
	}
	calls.Wait()
	return cmp.Or(ctx.Err(), cmp.Or(refusals...))
}

func askPeer(ctx context.Context, other datadir.Peer, shard uint32, files certs.Files, ask question) (err error) {
	var config peer.Config
	if demandsCertificate(ctx, other.Address) {
		if config.DialTLS, err = credentialsFor(ctx, other.Address, files); err != nil {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is up at %s, and cannot be asked whether the cluster has a leader: %v. "+
				"Give the cluster's --ca, --tls-cert and --tls-key, or stop that node. Nothing was changed", other.Name, other.Address, err)
		}
		config.ServeTLS = config.DialTLS
	}
	transport := peer.New(config)
	defer func() { err = errors.Join(err, transport.Close()) }()
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	return ask(ctx, transport.Group(shard), other)
}

// demandsCertificate reports whether a secured node listens at an address. No data is sent
// or trusted, so the server's certificate is not verified.
func demandsCertificate(ctx context.Context, address string) (demanded bool) {
	_ = handshake(ctx, address, &tls.Config{ // Only the demand matters.
		MinVersion: tls.VersionTLS13, InsecureSkipVerify: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			demanded = true
			return &tls.Certificate{}, nil
		},
	})
	return demanded
}

func credentialsFor(ctx context.Context, address string, files certs.Files) (*tls.Config, error) {
	if files.CA == "" || files.Cert == "" {
		return nil, errors.New("it is secured")
	}
	keyring, err := certs.Open(files, hclog.NewNullLogger())
	if err != nil {
		return nil, err
	}
	return keyring.ToPeers(), handshake(ctx, address, keyring.ToPeers())
}

func handshake(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close() // Nothing was sent.
	}
	return err
}
