package nodetest

import (
	"crypto/tls"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
)

// StartSecured is Start with mutual TLS between the nodes, and credentials for
// callers. Node.Admin needs none.
func StartSecured(t testing.TB, size int, tune ...func(name string, tuning *cluster.Tuning)) *Cluster {
	t.Helper()
	return (&Cluster{t: t, tune: tune, Certs: NewCerts(t)}).start(size)
}

// NewCerts makes an authority, and a certificate for loopback.
func NewCerts(t testing.TB) certs.Files {
	t.Helper()
	issued, err := certs.Init(certs.Order{Dir: t.TempDir(), Hosts: []string{"localhost"}, Life: time.Hour})
	if err != nil {
		t.Fatalf("make certificates: %v", err)
	}
	return issued[0].Files
}

// TLS trusts the cluster, and shows no certificate.
func (c *Cluster) TLS() *tls.Config {
	c.t.Helper()
	config, err := certs.ToNodes(certs.Files{CA: c.Certs.CA})
	if err != nil {
		c.t.Fatal(err)
	}
	return config
}

// AddUser makes a user, and returns its secret.
func (c *Cluster) AddUser(name string, grants ...*apipb.Grant) (secret string) {
	c.t.Helper()
	admin := c.Leader().Admin()
	user, err := admin.CreateUser(c.Context(), &apipb.CreateUserRequest{Name: name})
	for _, grant := range grants {
		if err == nil {
			_, err = admin.ChangeGrant(c.Context(), &apipb.GrantRequest{Name: name, Grant: grant})
		}
	}
	if err != nil {
		c.t.Fatalf("add user %s: %v", name, err)
	}
	return user.Secret
}
