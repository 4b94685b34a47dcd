//go:build linux

package lab

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ferrymq/ferry/internal/security/certs"
)

const certFolder = scratch + "/certs"

// security holds a secured lab's certificates. The lab acts with the first node's, which
// may do everything. Its methods take nil for a lab that is not secured.
type security struct {
	// trusting only checks the nodes, and trusted also shows a certificate.
	trusting, trusted *tls.Config
	web               *http.Client
}

func certFiles(index int) certs.Files {
	stem := filepath.Join(certFolder, host(index, 0))
	return certs.Files{Cert: stem + ".pem", Key: stem + "-key.pem", CA: filepath.Join(certFolder, "ca.pem")}
}

func newSecurity(ctx context.Context, config Config) (s *security, err error) {
	command := []string{config.Ferry, "cert", "init", certFolder}
	for index := 1; index <= config.Nodes+1; index++ {
		command = append(command, "--host", host(index, 0))
		for moves := 1; moves < hostsPerNode; moves++ {
			command = append(command, "--alias", host(index, moves))
		}
	}
	if _, err := execute(ctx, "", nil, command...); err != nil {
		return nil, err
	}
	s = &security{}
	if s.trusting, err = certs.ToNodes(certs.Files{CA: certFiles(1).CA}); err != nil {
		return nil, err
	}
	s.web = newBrowser(s.trusting.Clone())
	s.trusted, err = certs.ToNodes(certFiles(1))
	return s, err
}

func (s *security) serveFlags(index int) []string {
	if s == nil {
		return []string{"--insecure"}
	}
	files := certFiles(index)
	// A node that waits or repairs itself knows no user, and must still be watched.
	return []string{"--tls-cert", files.Cert, "--tls-key", files.Key, "--peer-ca", files.CA, "--public-metrics"}
}

// environment is for the ferry command.
func (s *security) environment() []string {
	if s == nil {
		return nil
	}
	files := certFiles(1)
	return []string{"FERRY_CA=" + files.CA, "FERRY_PEER_CA=" + files.CA, "FERRY_TLS_CERT=" + files.Cert, "FERRY_TLS_KEY=" + files.Key}
}

func (s *security) credentials() credentials.TransportCredentials {
	if s == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(s.trusted)
}

var plainWeb = newBrowser(nil)

func (s *security) browser() (web *http.Client, scheme string) {
	if s == nil {
		return plainWeb, "http://"
	}
	return s.web, "https://"
}

// ClientTLS is for the clients of a secured lab. It shows no certificate.
func (l *Lab) ClientTLS() *tls.Config { return l.security.trusting }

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
