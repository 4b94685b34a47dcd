package listener

import (
	"net"

	"golang.org/x/sys/unix"
)

// unsentBytes is TCP_NOTSENT_LOWAT. It bounds the kernel's buffer for a client that has
// stopped reading, which would otherwise take megabytes of a container's memory. Bytes in
// flight are not bounded, so throughput is unaffected.
const unsentBytes = 128 << 10

func limitUnsent(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	// Best effort: the connection works without the option.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(socket uintptr) {
			_ = unix.SetsockoptInt(int(socket), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
		})
	}
}
