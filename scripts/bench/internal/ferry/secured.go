package ferry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
)

const authorityFile, certFile, keyFile, secretFile = "ca.pem", "127.0.0.1.pem", "127.0.0.1-key.pem", "secret"

// secrets is the folder of a secured cluster's certificates and its first user's secret.
// An empty one stands for a cluster that is not secured.
type secrets string

func run(ctx context.Context, binary string, args ...string) error {
	if output, err := exec.CommandContext(ctx, binary, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("ferry %s %s: %w: %s", args[0], args[1], err, output)
	}
	return nil
}

func (s secrets) path(name string) string { return filepath.Join(string(s), name) }

// flags shows the cluster's certificate. The commands differ in what they call its authority.
func (s secrets) flags(authority string, others ...string) []string {
	if s == "" {
		return nil
	}
	return append([]string{authority, s.path(authorityFile), "--tls-cert", s.path(certFile), "--tls-key", s.path(keyFile)}, others...)
}

// credentials returns an operator's, which has the certificate, and a client's, which signs.
func (s secrets) credentials() (operator, client rmq.Credentials, _ error) {
	if s == "" {
		return operator, client, nil
	}
	secret, noSecret := os.ReadFile(s.path(secretFile))
	authority, noAuthority := os.ReadFile(s.path(authorityFile))
	certificate, noCertificate := tls.LoadX509KeyPair(s.path(certFile), s.path(keyFile))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	operator = rmq.Credentials{TLS: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}}}
	client = rmq.Credentials{TLS: &tls.Config{RootCAs: roots}, Key: "admin", Secret: strings.TrimSpace(string(secret))}
	return operator, client, errors.Join(noSecret, noAuthority, noCertificate)
}
