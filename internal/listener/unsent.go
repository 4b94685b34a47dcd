package listener

import (
	"net"

	"golang.org/x/sys/unix"
)

// unsentBytes bounds what the system holds for a client that has stopped reading, which
// would otherwise be megabytes, and count against a container's memory. Bytes on their way
// are not bounded, so a fast link stays fast.
const unsentBytes = 128 << 10

func limitUnsent(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	// The connection works without it.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			_ = unix.SetsockoptInt(int(socket), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
		})
	}
}
