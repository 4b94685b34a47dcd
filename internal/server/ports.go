package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/units"
)

// ports holds the node's open listeners.
type ports struct {
	client, peer, http net.Listener
}

func (p *ports) open(config Config) (err error) {
	if err := errors.Join(checkAdvertised("--advertise", config.Advertise), checkAdvertised("--peer-advertise", config.PeerAdvertise),
		checkAdvertised("--http-advertise", config.HTTPAdvertise)); err != nil {
		return err
	}
	if p.client, err = listen("--listen", config.Listen); err != nil {
		return err
	}
	if p.peer, err = listen("--peer-listen", config.PeerListen); err != nil {
		return err
	}
	if config.HTTPListen != "" {
		p.http, err = listen("--http-listen", config.HTTPListen)
	}
	return err
}

func listen(flag, address string) (net.Listener, error) {
	// An empty address would mean every interface.
	_, _, err := net.SplitHostPort(address)
	if err == nil {
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("cannot listen on %q: %w; choose another address with %s", address, err, flag)
}

func checkAdvertised(flag, address string) error {
	if address == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	if err != nil || host == "" || net.ParseIP(host).IsUnspecified() || number == 0 {
		return fmt.Errorf("%s is %q; give the host and port at which others reach this node", flag, address)
	}
	return nil
}

func (p *ports) close() error {
	for _, listener := range []net.Listener{p.client, p.peer, p.http} {
		if listener != nil {
			_ = listener.Close() // A server that ran on it has closed it already.
		}
	}
	return nil
}

// peerAdvertised returns the address that other nodes dial. A wildcard is replaced by the host name.
func (p *ports) peerAdvertised(config Config) string {
	address := p.peer.Addr().(*net.TCPAddr)
	if config.PeerAdvertise == "" && address.IP.IsUnspecified() {
		return net.JoinHostPort(hostName(), strconv.Itoa(address.Port))
	}
	return cmp.Or(config.PeerAdvertise, address.String())
}

// consoleURL is where browsers reach the node, or empty. A wildcard is replaced by the host that clients or peers dial.
func (p *ports) consoleURL(config Config) string {
	if p.http == nil {
		return ""
	}
	scheme, host := "http", units.Host(cmp.Or(config.Advertise, p.peerAdvertised(config)))
	if config.PeerCA != "" {
		scheme = "https"
	}
	return (&url.URL{Scheme: scheme, Host: cmp.Or(config.HTTPAdvertise, units.WithHost(p.http.Addr().String(), host)), Path: "/"}).String()
}

func (p *ports) defaultName(config Config) string {
	const longestHost = 48
	_, port, _ := net.SplitHostPort(config.PeerListen)
	if p.peer != nil {
		_, port, _ = net.SplitHostPort(p.peer.Addr().String())
	}
	host, _, _ := strings.Cut(hostName(), ".")
	return host[:min(len(host), longestHost)] + "-" + port
}

func hostName() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// used reports whether a folder has anything in it.
func used(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}
