package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"slices"
	"time"
)

const authorityValidity = 20 * 365 * 24 * time.Hour

// loopbackHosts are in every certificate, so that a node can be called from its own machine.
var loopbackHosts = []string{"localhost", "127.0.0.1", "::1"}

// issue signs a template with a new key. A nil signer makes it self-signed.
func issue(template *x509.Certificate, validity time.Duration, signer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a TLS key: %w", err)
	}
	template.NotBefore = time.Now().AddDate(0, 0, -1) // Another machine's clock may be behind.
	template.NotAfter = time.Now().Add(validity)
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	if template.NotAfter.After(signer.Leaf.NotAfter) {
		template.NotAfter = signer.Leaf.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, &key.PublicKey, signer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a TLS certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func newAuthority() (tls.Certificate, error) {
	return issue(&x509.Certificate{
		// The random suffix distinguishes two clusters' authorities in one CA file.
		Subject: pkix.Name{CommonName: "Ferry cluster CA " + rand.Text()[:8]},
		IsCA:    true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, authorityValidity, nil)
}

func nodeTemplate(name string, hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(hosts, loopbackHosts)))) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func hostsIn(certificate *x509.Certificate) []string {
	hosts := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// selfSigned makes a certificate that lives only in this process.
func selfSigned() (tls.Certificate, error) {
	return issue(nodeTemplate("Ferry (self-signed)", nil), authorityValidity, nil)
}
