package remoting

import (
	"hash/crc32"
	"math"
	"net/netip"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
)

// SysFlag is the bits that a client or broker sets on a message.
type SysFlag int32

// The bits of a SysFlag. The transaction's are also the values of commitOrRollback.
const (
	Compressed          SysFlag = 0x1
	MultiTags           SysFlag = 0x2
	TransactionHalf     SysFlag = 0x4
	TransactionCommit   SysFlag = 0x8
	TransactionRollback SysFlag = 0xc
	bornHostV6          SysFlag = 0x10
	storeHostV6         SysFlag = 0x20
	// LZ4, Zstandard and Zlib name the codec of a compressed body. None of them means zlib too.
	LZ4       SysFlag = 0x100
	Zstandard SysFlag = 0x200
	Zlib      SysFlag = 0x300
	codecBits SysFlag = 0x700
)

// Transaction returns TransactionHalf, TransactionCommit, TransactionRollback or 0.
func (f SysFlag) Transaction() SysFlag { return f & TransactionRollback }

const (
	recordMagic = -626843481 // 0xDAA320A7
	// longTopicMagic marks a record whose topic's length has two bytes. Only 5.x reads it.
	longTopicMagic = -626843477
	// recordBytes is a record with IPv4 hosts, less its body, topic and properties.
	recordBytes = 91
)

// Message is a stored message, as a pull, a look-up or a transaction check carries it:
//
//	size (4), magic (4), body CRC (4), queue (4), flag (4), queue offset (8), physical offset (8),
//	sysFlag (4), born time (8), born host (8 or 20), store time (8), store host (8 or 20),
//	reconsume times (4), prepared offset (8), body length (4), body,
//	topic length (1), topic, properties length (2), properties
type Message struct {
	Topic          string
	Queue          int32
	Flag           int32
	QueueOffset    int64
	PhysicalOffset int64
	// SysFlag leaves out the bits that say which hosts are IPv6.
	SysFlag SysFlag
	BornMs  int64
	// A zero host is written as 0.0.0.0:0.
	BornHost       netip.AddrPort
	StoreMs        int64
	StoreHost      netip.AddrPort
	ReconsumeTimes int32
	PreparedOffset int64
	Body           []byte
	Properties     Properties
}

// Size is how many bytes Append adds.
func (m *Message) Size() int {
	size := recordBytes + len(m.Body) + len(m.Topic) + len(m.Properties)
	for _, wide := range [...]bool{isV6(m.BornHost), isV6(m.StoreHost)} {
		if wide {
			size += 12
		}
	}
	if len(m.Topic) > math.MaxInt8 {
		size++
	}
	return size
}

// Append appends the record. It fails, and appends nothing, if the topic or the properties are too long for one.
func (m *Message) Append(to []byte) ([]byte, error) {
	if len(m.Properties) > PropertiesBytes || len(m.Topic) > math.MaxInt16 {
		return to, malformed("a record cannot hold topic %s with %d bytes of properties; the limit of each is %d",
			fault.Quote(m.Topic), len(m.Properties), PropertiesBytes)
	}
	flags, magic, size := m.SysFlag&^(bornHostV6|storeHostV6), int32(recordMagic), m.Size()
	if isV6(m.BornHost) {
		flags |= bornHostV6
	}
	if isV6(m.StoreHost) {
		flags |= storeHostV6
	}
	if len(m.Topic) > math.MaxInt8 {
		magic = longTopicMagic
	}
	to = append32(append32(slices.Grow(to, size), int32(size)), magic)
	to = append32(append32(append32(to, bodyCRC(m.Body)), m.Queue), m.Flag)
	to = append32(append64(append64(to, m.QueueOffset), m.PhysicalOffset), int32(flags))
	to = appendHost(append64(to, m.BornMs), m.BornHost)
	to = appendHost(append64(to, m.StoreMs), m.StoreHost)
	to = append64(append32(to, m.ReconsumeTimes), m.PreparedOffset)
	to = append(append32(to, int32(len(m.Body))), m.Body...)
	if magic == longTopicMagic {
		to = append(to, byte(len(m.Topic)>>8))
	}
	to = append(append(to, byte(len(m.Topic))), m.Topic...)
	return append(append16(to, len(m.Properties)), m.Properties...), nil
}

func bodyCRC(body []byte) int32 { return int32(crc32.ChecksumIEEE(body) & math.MaxInt32) }

// ParseMessages reads records that lie end to end. Their bodies refer to data, and stay compressed
// if they are. With an error, it returns the records before the bad one.
func ParseMessages(data []byte) (messages []Message, err error) {
	for len(data) > 0 {
		var message Message
		if data, err = message.Parse(data); err != nil {
			break
		}
		messages = append(messages, message)
	}
	return messages, err
}

// Parse reads the first record, checks its body's CRC unless that is 0, and returns what follows it.
func (m *Message) Parse(data []byte) (rest []byte, err error) {
	from := cursor{data: data}
	size, magic, crc := int(from.int32()), from.int32(), from.int32()
	if from.short || size < recordBytes || size > len(data) || magic != recordMagic && magic != longTopicMagic {
		return nil, malformed("%d bytes do not start with a stored message: its size is %d, and its magic number %#x", len(data), size, uint32(magic))
	}
	from.data = data[:size]
	m.Queue, m.Flag, m.QueueOffset, m.PhysicalOffset = from.int32(), from.int32(), from.int64(), from.int64()
	flags := SysFlag(from.int32())
	m.SysFlag = flags &^ (bornHostV6 | storeHostV6)
	m.BornMs, m.BornHost = from.int64(), from.host(flags&bornHostV6 != 0)
	m.StoreMs, m.StoreHost = from.int64(), from.host(flags&storeHostV6 != 0)
	m.ReconsumeTimes, m.PreparedOffset = from.int32(), from.int64()
	m.Body = from.bytes(int(from.int32()))
	topic := from.uint8()
	if magic == longTopicMagic {
		topic = topic<<8 | from.uint8()
	}
	m.Topic = string(from.bytes(topic))
	m.Properties = Properties(from.bytes(from.uint16()))
	switch {
	case from.short:
		return nil, malformed("the lengths in a stored message exceed its %d bytes", size)
	case crc != 0 && crc != bodyCRC(m.Body):
		return nil, malformed("the body of the stored message at offset %d of topic %s fails its CRC", m.QueueOffset, fault.Quote(m.Topic))
	}
	return data[size:], nil
}

// OffsetID returns the message's offset id.
func (m *Message) OffsetID() string { return OffsetID(m.StoreHost, m.PhysicalOffset) }
