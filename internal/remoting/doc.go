// Package remoting is the wire format of RocketMQ's remoting protocol, which
// classic clients speak, and a small client for it. It serves both ends, and knows
// nothing of the broker. Only Conn has state, and any goroutine may use one.
//
// Integers are big-endian. A frame is:
//
//	0        4               5               8
//	+--------+---------------+---------------+--------+------+
//	| length | serialisation | header length | header | body |
//	+--------+---------------+---------------+--------+------+
//
// Length counts all that follows it. Serialisation 0 is a JSON header. 1 is this:
//
//	code (2), language (1), version (2), opaque (4), flag (4),
//	remark length (4), remark, length of the fields (4),
//	and for each field: name length (2), name, value length (4), value
//
// Every parser takes any input. It refuses bad input with a fault.Error, and
// allocates in proportion to the input or to a limit that its caller gives.
package remoting
