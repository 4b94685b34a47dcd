package remoting

import (
	"encoding/hex"
	"net/netip"

	"github.com/ferrymq/ferry/internal/fault"
)

// OffsetID names a message by its store host and physical offset, in 32 hex digits, or 56 for IPv6.
func OffsetID(host netip.AddrPort, offset int64) string {
	var room [56]byte
	return string(AppendOffsetID(room[:0], host, offset))
}

// AppendOffsetID appends an OffsetID.
func AppendOffsetID(to []byte, host netip.AddrPort, offset int64) []byte {
	const digits = "0123456789ABCDEF"
	var room [28]byte
	for _, b := range append64(appendHost(room[:0], host), offset) {
		to = append(to, digits[b>>4], digits[b&15])
	}
	return to
}

// ParseOffsetID undoes OffsetID.
func ParseOffsetID(id string) (host netip.AddrPort, offset int64, err error) {
	if len(id) == 32 || len(id) == 56 {
		if data, err := hex.DecodeString(id); err == nil {
			from := cursor{data: data}
			return from.host(len(id) == 56), from.int64(), nil
		}
	}
	return host, 0, malformed("%s is not an offset id, which has 32 or 56 hex digits", fault.Quote(id))
}

func isV6(host netip.AddrPort) bool { return host.Addr().Unmap().Is6() }

func appendHost(to []byte, host netip.AddrPort) []byte {
	switch address := host.Addr().As16(); {
	case isV6(host):
		to = append(to, address[:]...)
	default:
		to = append(to, address[12:]...)
	}
	return append32(to, int32(host.Port()))
}

func (c *cursor) host(v6 bool) netip.AddrPort {
	size := 4
	if v6 {
		size = 16
	}
	address, _ := netip.AddrFromSlice(c.bytes(size))
	return netip.AddrPortFrom(address.Unmap(), uint16(c.int32()))
}
