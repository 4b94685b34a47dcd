package grpcx

import (
	"math/bits"
	"sync"
)

// largestPooled is the exponent of the largest buffer that is used again.
const largestPooled = 22

// Buffers is a pool for gRPC with a size for each power of two. The default one has
// none between 32 KiB and 1 MiB, and zeroes the whole buffer at each use.
var Buffers = new(bufferPool)

type bufferPool struct {
	bySize [largestPooled + 1]sync.Pool
}

// Get returns a buffer with old content, which the caller must overwrite.
func (p *bufferPool) Get(length int) *[]byte {
	exponent := bits.Len(uint(max(length, 1) - 1))
	if exponent > largestPooled {
		return new(make([]byte, length))
	}
	buffer, pooled := p.bySize[exponent].Get().(*[]byte)
	if !pooled {
		return new(make([]byte, length, 1<<exponent))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

// Put takes back what Get returned.
func (p *bufferPool) Put(buffer *[]byte) {
	if exponent := bits.Len(uint(cap(*buffer))) - 1; exponent >= 0 && exponent <= largestPooled {
		p.bySize[exponent].Put(buffer)
	}
}
