package remoting

import "encoding/binary"

// cursor reads big-endian values. Once a read has run past the end, short is set and all reads give zero.
type cursor struct {
	data  []byte
	at    int
	short bool
}

func (c *cursor) left() int { return len(c.data) - c.at }

func (c *cursor) bytes(count int) []byte {
	if c.short || count < 0 || count > c.left() {
		c.short = true
		return nil
	}
	c.at += count
	return c.data[c.at-count : c.at : c.at]
}

// text is bytes, cut from a copy of the data.
func (c *cursor) text(data string, count int) string {
	if c.bytes(count); c.short {
		return ""
	}
	return data[c.at-count : c.at]
}

func (c *cursor) uint8() int {
	if read := c.bytes(1); !c.short {
		return int(read[0])
	}
	return 0
}

func (c *cursor) uint16() int {
	if read := c.bytes(2); !c.short {
		return int(binary.BigEndian.Uint16(read))
	}
	return 0
}

func (c *cursor) int32() int32 {
	if read := c.bytes(4); !c.short {
		return int32(binary.BigEndian.Uint32(read))
	}
	return 0
}

func (c *cursor) int64() int64 {
	if read := c.bytes(8); !c.short {
		return int64(binary.BigEndian.Uint64(read))
	}
	return 0
}

func append16(to []byte, value int) []byte   { return binary.BigEndian.AppendUint16(to, uint16(value)) }
func append32(to []byte, value int32) []byte { return binary.BigEndian.AppendUint32(to, uint32(value)) }
func append64(to []byte, value int64) []byte { return binary.BigEndian.AppendUint64(to, uint64(value)) }
