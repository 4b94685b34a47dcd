package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"
)

// ForBrowsers requests no client certificate, since a browser would prompt its user for one.
func (k *Keyring) ForBrowsers() *tls.Config { return k.serving(tls.NoClientCert, tls.VersionTLS12) }

// ForClients verifies the certificate of a client that shows one.
func (k *Keyring) ForClients() *tls.Config {
	if k.files.CA == "" {
		return k.ForBrowsers()
	}
	return k.serving(tls.VerifyClientCertIfGiven, tls.VersionTLS12)
}

// ForPeers admits only a certificate of the cluster. It needs a CA file.
func (k *Keyring) ForPeers() *tls.Config {
	return k.serving(tls.RequireAndVerifyClientCert, tls.VersionTLS13)
}

func (k *Keyring) serving(clients tls.ClientAuthType, oldest uint16) *tls.Config {
	return &tls.Config{MinVersion: oldest, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		held := k.current()
		return &tls.Config{
			MinVersion: oldest, Certificates: []tls.Certificate{held.certificate}, ClientAuth: clients, ClientCAs: held.authorities,
			// A resumed session would outlive a change of authorities.
			SessionTicketsDisabled: true,
		}, nil
	}}
}

// ToPeers is the config for dialling a peer. It verifies the certificate's chain but not
// its host name, so that a node can change address. That is safe because every cluster
// certificate has full rights, and each call names its target node.
func (k *Keyring) ToPeers() *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &k.current().certificate, nil },
		InsecureSkipVerify:   true, // VerifyConnection does it, with the authorities of the moment.
		VerifyConnection: func(session tls.ConnectionState) error {
			_, err := k.current().verify(session.PeerCertificates, x509.ExtKeyUsageServerAuth)
			return err
		},
	}
}

// ToNodes is for a command that dials client ports. With no CA file it trusts the
// system's authorities, and with no certificate it shows none.
func ToNodes(files Files) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if files.CA != "" {
		content, err := os.ReadFile(files.CA)
		if err != nil {
			return nil, fmt.Errorf("cannot read a TLS file: %w", err)
		}
		if config.RootCAs, err = parseAuthorities(files.CA, content); err != nil {
			return nil, err
		}
	}
	if files.Cert != "" {
		own, err := Open(files, hclog.NewNullLogger())
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{own.held.certificate}
	}
	return config, nil
}
