package units

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9._-]{0,253}$`)

// ParseListen checks a HOST:PORT to listen on. An empty host means every
// interface, and port 0 any free port.
func ParseListen(text string) (string, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(text))
	if _, notIP := netip.ParseAddr(host); err != nil || (notIP != nil && !hostName.MatchString(host)) {
		return "", fmt.Errorf("%s is not an address; write HOST:PORT, as in 127.0.0.1:8081", fault.Quote(text))
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return "", fmt.Errorf("the port of %s is not a number up to 65535", fault.Quote(text))
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

// ParseAddress checks a HOST:PORT to connect to. An empty host means this machine.
func ParseAddress(text string) (string, error) {
	address, err := ParseListen(text)
	switch {
	case err != nil:
		return "", err
	case strings.HasSuffix(address, ":0"):
		return "", fmt.Errorf("%s has port 0; give the port that the node listens on", fault.Quote(text))
	case strings.HasPrefix(address, ":"):
		return "127.0.0.1" + address, nil
	}
	return address, nil
}

// ParseAddresses reads a list of addresses to connect to. Commas separate them,
// or semicolons, as in the settings of RocketMQ's clients.
func ParseAddresses(text string) ([]string, error) {
	var addresses []string
	for _, item := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || r == ' ' }) {
		address, err := ParseAddress(item)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("%s names no address; write HOST:PORT, as in 127.0.0.1:8081", fault.Quote(text))
	}
	return addresses, nil
}

// WithHost returns address, with host in place of one that means every interface.
func WithHost(address, host string) string {
	own, port, err := net.SplitHostPort(address)
	if err == nil && (own == "" || net.ParseIP(own).IsUnspecified()) {
		return net.JoinHostPort(host, port)
	}
	return address
}

// Host returns the host of a HOST:PORT.
func Host(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
