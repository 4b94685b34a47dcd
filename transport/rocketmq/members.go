package rocketmq

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// reachableMembers returns an IP and port for each member that the client should be able
// to reach, and the index of the member that it dialled. Members count as reachable only
// if the access point is a member's advertised address, so behind a port mapping or a load
// balancer the result is empty.
func (e *endpointPicker) reachableMembers(ctx context.Context, caller client, access *rmqpb.Endpoints) (reachable []netip.AddrPort, entry int) {
	var advertised []*rmqpb.Address
	for _, member := range e.broker.Members() {
		if address, ok := parseAddress(member.GetAddress()); ok && address.Host != "" {
			advertised = append(advertised, address)
		}
	}
	// Compare ports first, which avoids a DNS look-up for most port mappings.
	candidates := slices.DeleteFunc(slices.Clone(access.Addresses), func(candidate *rmqpb.Address) bool {
		return !slices.ContainsFunc(advertised, func(member *rmqpb.Address) bool { return member.Port == candidate.Port })
	})
	if len(advertised) < 2 || len(candidates) == 0 {
		return nil, 0
	}
	resolved := e.resolve(ctx, slices.Concat(advertised, candidates))
	members, dialled := resolved[:len(advertised)], slices.Concat(resolved[len(advertised):]...)

	var entries []netip.AddrPort
	for _, member := range members {
		if i := slices.IndexFunc(member, func(address netip.AddrPort) bool { return slices.Contains(dialled, address) }); i >= 0 {
			entries = append(entries, member[i])
		}
	}
	switch {
	case len(entries) == 0:
		return nil, 0
	case len(entries) > 1 && access.Scheme == rmqpb.AddressScheme_DOMAIN_NAME:
		// A name that resolves to several members already gives failover, and survives a
		// change of IPs.
		return nil, 0
	case entries[0].Addr().IsLoopback() && caller.remote:
		return nil, 0 // The client's loopback is not ours.
	}
	way := entries[0]
	for _, member := range members {
		i := slices.Index(member, way)
		if i < 0 {
			i = slices.IndexFunc(member, func(address netip.AddrPort) bool { return sameReach(way.Addr(), address.Addr()) })
		}
		if i >= 0 && !slices.Contains(reachable, member[i]) {
			reachable = append(reachable, member[i])
		}
	}
	return reachable, slices.Index(reachable, way)
}

// sameReach reports whether other can be listed for a client that reached known.
func sameReach(known, other netip.Addr) bool {
	return known.Is4() == other.Is4() && (known.IsLoopback() || !other.IsLoopback())
}

// resolve returns, for each address, the IPs and port that a client could dial.
// There are none for a wildcard, or for a name that has no answer yet.
func (e *endpointPicker) resolve(ctx context.Context, addresses []*rmqpb.Address) [][]netip.AddrPort {
	var names []string
	for _, address := range addresses {
		if _, ok := parseIP(address.Host); !ok {
			names = append(names, address.Host)
		}
	}
	answers := e.names.resolve(ctx, names)
	resolved := make([][]netip.AddrPort, len(addresses))
	for i, address := range addresses {
		ips := answers[address.Host]
		if ip, ok := parseIP(address.Host); ok {
			ips = []netip.Addr{ip}
		}
		for _, ip := range ips {
			// An IPv6 zone names an interface of this machine, which means nothing to the client.
			if ip = ip.Unmap(); !ip.IsUnspecified() && ip.Zone() == "" {
				resolved[i] = append(resolved[i], netip.AddrPortFrom(ip, uint16(address.Port)))
			}
		}
		// DNS shuffles its answers; sort them to keep the route stable.
		slices.SortFunc(resolved[i], netip.AddrPort.Compare)
	}
	return resolved
}
