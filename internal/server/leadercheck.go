package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/transport/peer"
)

// peerTimeout is how long a peer may be silent before it counts as lost, and how long live
// peers get to elect a leader.
const peerTimeout = 5 * time.Second

// checkNoLeader fails if any of a stopped node's peers knows a leader. A peer that is up
// but cannot be queried is assumed to know a leader.
func checkNoLeader(ctx context.Context, dir *datadir.Dir, files certs.Files) error {
	peers := dir.Peers()
	refusals := make([]error, len(peers))
	var calls sync.WaitGroup
	for i, other := range peers {
		calls.Go(func() { refusals[i] = askPeer(ctx, dir, other, files) })
	}
	calls.Wait()
	return cmp.Or(ctx.Err(), cmp.Or(refusals...))
}

func askPeer(ctx context.Context, dir *datadir.Dir, other datadir.Peer, files certs.Files) (err error) {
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
	if cluster.NamesLeader(ctx, dir, transport, other) {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "the cluster has a leader, says node %q at %s, and a recovery would undo what it has acknowledged since %s stopped. "+
			"Start this node with `ferry serve`, and it catches up. To read this folder apart from the cluster, recover a copy of it with --separate. Nothing was changed",
			other.Name, other.Address, dir.Name())
	}
	return nil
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
