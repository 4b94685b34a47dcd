package rocketmq

import (
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	accessAddresses = 64
	hostBytes       = 255
)

// accessPoint returns the client's configured address, in a form that the client can parse
// in a route. If the request has no usable address, it falls back to the :authority
// header.
func accessPoint(requested *rmqpb.Endpoints, authority string) (*rmqpb.Endpoints, error) {
	addresses := slices.DeleteFunc(slices.Clone(requested.GetAddresses()), unusable)
	dialled, _ := parseAddress(authority)
	if len(addresses) == 0 {
		if unusable(dialled) {
			return nil, refuse(rmqpb.Code_ILLEGAL_ACCESS_POINT,
				"the access point has no address with a host of 1 to %d bytes and a port from 1 to 65535; give those that the client connects to", hostBytes)
		}
		addresses = []*rmqpb.Address{dialled}
	}
	// If the list must be cut, keep the dialled address, which is known to work.
	works := addresses[max(0, slices.IndexFunc(addresses, func(address *rmqpb.Address) bool {
		return address.Host == dialled.GetHost() && address.Port == dialled.GetPort()
	}))]
	if len(addresses) > accessAddresses {
		if addresses = addresses[:accessAddresses]; !slices.Contains(addresses, works) {
			addresses[0] = works
		}
	}
	scheme := schemeOf(works.Host)
	oneFamily := scheme != rmqpb.AddressScheme_DOMAIN_NAME &&
		!slices.ContainsFunc(addresses, func(other *rmqpb.Address) bool { return schemeOf(other.Host) != scheme })
	switch given := requested.GetScheme(); {
	case oneFamily:
	case len(addresses) > 1 && (given == rmqpb.AddressScheme_IPv4 || given == rmqpb.AddressScheme_IPv6):
		scheme = given // Java calls a list of names IPv6, and resolves each.
	default: // Under DOMAIN_NAME, clients fail on a second address.
		addresses = []*rmqpb.Address{works}
	}
	return &rmqpb.Endpoints{Scheme: scheme, Addresses: addresses}, nil
}

func unusable(address *rmqpb.Address) bool {
	host, port := address.GetHost(), address.GetPort()
	return host == "" || len(host) > hostBytes || validText(host) != host || port < 1 || port > math.MaxUint16
}

func parseAddress(hostPort string) (*rmqpb.Address, bool) {
	host, portText, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, false
	}
	return &rmqpb.Address{Host: host, Port: int32(port)}, true
}

// parseIP accepts an IPv6 address with or without its brackets.
func parseIP(host string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return ip, err == nil
}

func schemeOf(host string) rmqpb.AddressScheme {
	switch ip, ok := parseIP(host); {
	case !ok:
		return rmqpb.AddressScheme_DOMAIN_NAME
	case ip.Is4():
		return rmqpb.AddressScheme_IPv4
	default:
		return rmqpb.AddressScheme_IPv6
	}
}
