package listener

import "net"

// ResetOnClose has a connection end with a reset, also when the process is killed. Bytes that are
// unsent by then are dropped. It finds the socket below any wrappers that have NetConn, as tls.Conn does.
func ResetOnClose(conn net.Conn) {
	for {
		switch wrapper := conn.(type) {
		case *net.TCPConn:
			_ = wrapper.SetLinger(0) // It fails only if the connection has closed.
			return
		case interface{ NetConn() net.Conn }:
			conn = wrapper.NetConn()
		default:
			return
		}
	}
}
