package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
)

// A folder of certificates holds NAME.pem and NAME-key.pem for the authority and for each host.
const (
	authorityName = "ca"
	certSuffix    = ".pem"
	keySuffix     = "-key.pem"
)

// Order says which certificates to make.
type Order struct {
	Dir string
	// Hosts get a certificate each. Aliases, such as a load balancer's name, do not. Every
	// certificate lists all hosts, all aliases, and the names in the folder's other
	// certificates, because a client may verify any node against the host that it first
	// dialled.
	Hosts, Aliases []string
	Life           time.Duration
}

// Issued is one host's files.
type Issued struct {
	Host string
	Files
	Expires time.Time
	// Kept is true if the files already existed.
	Kept bool
}

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_-]*[a-z0-9])?(\.[a-z0-9_]([a-z0-9_-]*[a-z0-9])?)*$`)

// ParseHost returns a host name or an IP address as a certificate has it.
func ParseHost(text string) (string, error) {
	host := strings.ToLower(strings.Trim(text, "[] "))
	ip := net.ParseIP(host)
	switch {
	case ip.IsUnspecified():
		return "", fmt.Errorf("%s is a wildcard; give the address or name at which the node is reached", host)
	case ip != nil:
		return ip.String(), nil
	case len(host) > 200 || !hostName.MatchString(host):
		return "", fmt.Errorf("%s is neither an IP address nor a host name of up to 200 characters; give it with no scheme or port", fault.Quote(text))
	case host == authorityName || strings.HasSuffix(host, "-key"):
		return "", fmt.Errorf("the files of a host called %s would clash with others; give its full name", host)
	}
	return host, nil
}

func (o Order) files(name string) Files {
	base := filepath.Join(o.Dir, strings.ReplaceAll(name, ":", "_"))
	return Files{Cert: base + certSuffix, Key: base + keySuffix, CA: filepath.Join(o.Dir, authorityName+certSuffix)}
}

// Init makes an authority unless the folder has one, and then does what Add does.
func Init(order Order) ([]Issued, error) {
	if err := os.MkdirAll(order.Dir, disk.DirMode); err != nil {
		return nil, err
	}
	files := order.files(authorityName)
	if _, err := os.Lstat(files.Cert); errors.Is(err, os.ErrNotExist) {
		if _, err := os.Lstat(files.Key); err == nil {
			return nil, fmt.Errorf("%s is there without %s; put that back, or use an empty folder", files.Key, files.Cert)
		}
		authority, err := newAuthority()
		if err == nil {
			err = write(files, authority)
		}
		if err != nil {
			return nil, err
		}
	}
	return Add(order)
}

// Add makes a certificate for each host that has none.
func Add(order Order) ([]Issued, error) { return order.fill(false) }

// Renew replaces the certificate and key of every host in the folder.
func Renew(order Order) ([]Issued, error) { return order.fill(true) }

func (o Order) fill(renew bool) (issued []Issued, _ error) {
	files := o.files(authorityName)
	authority, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("cannot use the authority in %s: %w; give the folder that `ferry cert init` made", o.Dir, err)
	}
	existing := o.existing()
	named := slices.Concat(o.Hosts, o.Aliases)
	for _, certificate := range existing {
		named = append(named, hostsIn(certificate)...)
	}
	if renew {
		o.Hosts = slices.AppendSeq(o.Hosts, maps.Keys(existing))
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(o.Hosts))) {
		if old := existing[host]; old != nil && !renew {
			issued = append(issued, Issued{host, o.files(host), old.NotAfter, true})
			continue
		}
		certificate, err := issue(nodeTemplate(host, named), o.Life, &authority)
		if err == nil {
			err = write(o.files(host), certificate)
		}
		if err != nil {
			return nil, err
		}
		issued = append(issued, Issued{host, o.files(host), certificate.Leaf.NotAfter, false})
	}
	return issued, nil
}

// existing returns the hosts' certificates, and skips other files.
func (o Order) existing() map[string]*x509.Certificate {
	found := make(map[string]*x509.Certificate)
	entries, _ := os.ReadDir(o.Dir)
	for _, entry := range entries {
		path := filepath.Join(o.Dir, entry.Name())
		if !strings.HasSuffix(path, certSuffix) {
			continue
		}
		content, _ := os.ReadFile(path)
		if block, _ := pem.Decode(content); block != nil {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err == nil && !certificate.IsCA && o.files(certificate.Subject.CommonName).Cert == path {
				found[certificate.Subject.CommonName] = certificate
			}
		}
	}
	return found
}

// write stores the key first, so that a certificate never exists without its key.
func write(files Files, certificate tls.Certificate) error {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err == nil {
		err = disk.WriteFileAtomic(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	}
	if err == nil {
		err = disk.WriteFileAtomic(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))
	}
	if err != nil {
		return err
	}
	return os.Chmod(files.Cert, 0o644)
}
