//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"os"
	"path/filepath"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const certFolder = scratch + "/certs"

// tlsConfigs are a secured lab's. Both are nil in an unsecured one.
type tlsConfigs struct {
	// client only verifies the nodes. admin also presents the first node's certificate, which has every right.
	client, admin *tls.Config
}

func certFiles(index int) certs.Files { return launch.CertFiles(certFolder, host(index, 0)) }

// makeCerts issues each node, and the spare, a certificate for all the addresses that it may move to.
func makeCerts(ctx context.Context, config Config) (c tlsConfigs, err error) {
	command := []string{"cert", "init", certFolder}
	for index := 1; index <= config.Nodes+1; index++ {
		command = append(command, "--host", host(index, 0))
		for moves := 1; moves < hostsPerNode; moves++ {
			command = append(command, "--alias", host(index, moves))
		}
	}
	if _, err := (launch.CLI{Binary: config.Ferry}).Run(ctx, command...); err != nil {
		return c, err
	}
	if c.client, err = certs.ToNodes(certs.Files{CA: certFiles(1).CA}); err != nil {
		return c, err
	}
	c.admin, err = certs.ToNodes(certFiles(1))
	return c, err
}

func (c tlsConfigs) credentials() credentials.TransportCredentials {
	if c.admin == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(c.admin)
}

// ClientTLS is for the clients of a secured lab. It presents no client certificate.
func (l *Lab) ClientTLS() *tls.Config { return l.tls.client }

// AddUser makes a user, and returns its secret. Each grant is the arguments of `ferry user grant`.
func (l *Lab) AddUser(ctx context.Context, name string, grants ...[]string) (secret string, err error) {
	secret, path := rand.Text(), filepath.Join(certFolder, name+".secret")
	if err := os.WriteFile(path, []byte(secret), 0o600); err != nil {
		return "", err
	}
	_, err = l.CLI(ctx, "user", "add", name, "--secret-from", path)
	for i := 0; i < len(grants) && err == nil; i++ {
		_, err = l.CLI(ctx, append([]string{"user", "grant", name}, grants[i]...)...)
	}
	return secret, err
}
