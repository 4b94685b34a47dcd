package rocketmq

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// endpointPicker decides which addresses a route gives a client.
type endpointPicker struct {
	broker Broker
	names  *nameCache
}

// endpointsFor returns the Endpoints of each queue in a route. A client that can reach the
// members and use an address list gets all members, so that it can fail over. Any other
// client gets its own access point, which is known to work.
func (e *endpointPicker) endpointsFor(ctx context.Context, caller client, access *rmqpb.Endpoints) []*rmqpb.Endpoints {
	echo := []*rmqpb.Endpoints{access}
	if !takesList(caller, access) {
		return echo
	}
	members, entry := e.reachableMembers(ctx, caller, access)
	switch {
	case len(members) < 2:
		return echo
	case caller.Route != clients.PrefixedList:
		return []*rmqpb.Endpoints{listEndpoints(members)}
	case caller.tls:
		// The Node client checks every member's certificate against the first host. With
		// the access point first, that member passes, as does any member that shares its
		// certificate.
		return []*rmqpb.Endpoints{nodeEndpoints(rotate(members, entry))}
	}
	// The Node client never redials a frozen node, but retries a send on the next queue.
	// So start each queue's list at a different member.
	rotations := make([]*rmqpb.Endpoints, len(members))
	for i := range members {
		rotations[i] = nodeEndpoints(rotate(members, i))
	}
	return rotations
}

// takesList reports whether the client can safely be given a list of IPs.
func takesList(caller client, access *rmqpb.Endpoints) bool {
	switch caller.Route {
	case clients.List:
		return true
	case clients.PlaintextList:
		return !caller.tls
	case clients.PrefixedList: // The client would look for the name in every member's certificate.
		return !caller.tls || access.Scheme != rmqpb.AddressScheme_DOMAIN_NAME
	default:
		return false
	}
}

func rotate(members []netip.AddrPort, first int) []netip.AddrPort {
	return slices.Concat(members[first:], members[:first])
}

// listEndpoints converts addresses, which must all be IPv4 or all IPv6.
func listEndpoints(members []netip.AddrPort) *rmqpb.Endpoints {
	endpoints := &rmqpb.Endpoints{Scheme: rmqpb.AddressScheme_IPv6}
	if members[0].Addr().Is4() {
		endpoints.Scheme = rmqpb.AddressScheme_IPv4
	}
	for _, member := range members {
		endpoints.Addresses = append(endpoints.Addresses, &rmqpb.Address{Host: member.Addr().String(), Port: int32(member.Port())})
	}
	return endpoints
}

// nodeEndpoints is listEndpoints for the Node client, which dials "host:port,host:port" as
// one target. gRPC would treat that as a DNS name; an ipv4: or ipv6: prefix on the first
// host makes it a list of IPs.
func nodeEndpoints(members []netip.AddrPort) *rmqpb.Endpoints {
	endpoints := listEndpoints(members)
	prefix := "ipv4:"
	if endpoints.Scheme == rmqpb.AddressScheme_IPv6 {
		prefix = "ipv6:"
		for _, address := range endpoints.Addresses {
			address.Host = "[" + address.Host + "]"
		}
	}
	endpoints.Addresses[0].Host = prefix + endpoints.Addresses[0].Host
	return endpoints
}
