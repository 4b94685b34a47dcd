package server

import (
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ferrymq/ferry/transport/console"
)

func (n *Node) mountConsole(mux *http.ServeMux) {
	now := n.config.Tuning.Clock
	if now == nil {
		now = time.Now
	}
	console.Mount(mux, console.Config{Admin: n.adminAs, Secured: n.secured(), Hosts: n.ownNames(), Logger: n.logger.Named("console"), Now: now, Memory: n.memory})
}

// ownNames returns the host names that the operator has given this node.
func (n *Node) ownNames() []string {
	names := strings.FieldsFunc(n.config.ConsoleHosts, func(r rune) bool { return r == ',' || r == ' ' })
	names = append(names, n.config.HTTPListen, n.config.Advertise, n.config.PeerAdvertise)
	for i, name := range names {
		if host, _, err := net.SplitHostPort(name); err == nil {
			names[i] = host
		}
	}
	// Any machine on the local network can answer for a bare host name, so a loopback-only
	// node does not accept that name.
	if host, _, _ := net.SplitHostPort(n.HTTPAddress()); !net.ParseIP(host).IsLoopback() {
		names = append(names, hostName())
	}
	return names
}
