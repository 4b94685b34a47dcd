// Package certs makes a cluster's certificates, and serves a node's own from files
// that may be replaced while it runs. A Keyring is safe for concurrent use.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// rereadAfter is how long the files are cached before a handshake reads them again.
const rereadAfter = time.Second

// Files are the PEM files of a node, or of a command that acts as one.
type Files struct {
	Cert, Key string
	// CA, if set, holds the authorities whose certificates are the cluster's own.
	CA string
}

// Keyring holds the last valid content of some Files.
type Keyring struct {
	files  Files
	logger hclog.Logger

	mu sync.Mutex
	// held is the keys parsed from the file contents in seen.
	held       *keys
	seen       [][]byte
	readAt     time.Time
	failureLog rate.Sometimes
}

type keys struct {
	certificate tls.Certificate
	// authorities is nil without a CA file.
	authorities *x509.CertPool
	expires     time.Time
}

// Open reads the files. With none, the Keyring has a self-signed certificate, which
// suits only clients that do not verify it.
func Open(files Files, logger hclog.Logger) (*Keyring, error) {
	k := &Keyring{files: files, logger: logger, readAt: time.Now(), failureLog: rate.Sometimes{Interval: time.Minute}}
	if files == (Files{}) {
		certificate, err := selfSigned()
		k.held = &keys{certificate: certificate}
		return k, err
	}
	if files.Cert == "" || files.Key == "" {
		return nil, errors.New("a TLS certificate and its key go together: give both files, or neither for a self-signed certificate")
	}
	var err error
	if k.seen, err = files.read(); err == nil {
		k.held, err = files.parse(k.seen)
	}
	return k, err
}

func (f Files) read() (contents [][]byte, _ error) {
	for _, path := range []string{f.Cert, f.Key, f.CA} {
		content, err := os.ReadFile(path)
		if err != nil && path != "" {
			return nil, fmt.Errorf("cannot read a TLS file: %w", err)
		}
		contents = append(contents, content)
	}
	return contents, nil
}

func (f Files) parse(contents [][]byte) (*keys, error) {
	certificate, err := tls.X509KeyPair(contents[0], contents[1])
	if err != nil {
		return nil, fmt.Errorf("load the TLS certificate %q with the key %q: %w", f.Cert, f.Key, err)
	}
	held := &keys{certificate: certificate, expires: certificate.Leaf.NotAfter}
	if f.CA == "" {
		return held, nil
	}
	if held.authorities, err = parseAuthorities(f.CA, contents[2]); err != nil {
		return nil, err
	}
	var chain []*x509.Certificate
	for _, der := range certificate.Certificate {
		link, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("load the TLS certificate %q: %w", f.Cert, err)
		}
		chain = append(chain, link)
	}
	// A node is also a TLS client of its peers. Check both usages now, or the cluster
	// would fail to form later.
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		verified, err := held.verify(chain, usage)
		if err != nil {
			return nil, fmt.Errorf("peers would refuse the certificate %q, going by %q: %w; make one with `ferry cert add` or `ferry cert renew`", f.Cert, f.CA, err)
		}
		held.expires = slices.MinFunc(verified, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
	}
	return held, nil
}

func parseAuthorities(path string, content []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("%q holds no PEM certificate; give the ca.pem that `ferry cert init` made", path)
	}
	return pool, nil
}

func (k *keys) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) ([]*x509.Certificate, error) {
	options := x509.VerifyOptions{Roots: k.authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	verified, err := chain[0].Verify(options)
	if err != nil {
		return nil, err
	}
	return verified[0], nil
}

// current keeps the old keys if the files are invalid, as they are between the
// writes of a certificate and its key.
func (k *Keyring) current() *keys {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.files.Cert == "" || time.Since(k.readAt) < rereadAfter {
		return k.held
	}
	k.readAt = time.Now()
	contents, err := k.files.read()
	if slices.EqualFunc(contents, k.seen, bytes.Equal) {
		return k.held
	}
	// Invalid files are tried again, since a certificate may just not be valid yet.
	var fresh *keys
	if err == nil {
		fresh, err = k.files.parse(contents)
	}
	if err != nil {
		k.failureLog.Do(func() {
			k.logger.Error("the TLS files have changed and cannot be used; keeping the old certificate", "error", err)
		})
		return k.held
	}
	k.held, k.seen = fresh, contents
	k.logger.Info("loaded a new TLS certificate", "expires", fresh.expires.UTC().Format(time.RFC3339))
	return k.held
}

// Expires is when the certificate, or an authority in its chain, expires. It
// is zero for a self-signed certificate.
func (k *Keyring) Expires() time.Time { return k.current().expires }
