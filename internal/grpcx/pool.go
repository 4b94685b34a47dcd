package grpcx

import (
	"math/bits"
	"sync"
)

// largestPooled is log2 of the size of the largest pooled buffer.
const largestPooled = 22

// Buffers is a pool for gRPC with a size for each power of two. The default one has
// none between 32 KiB and 1 MiB, and zeroes the whole buffer at each use.
var Buffers = new(bufferPool)

type bufferPool struct {
	bySize [largestPooled + 1]sync.Pool
}

// Get returns a buffer that is not zeroed. The caller must overwrite it.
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

// Put returns a buffer from Get to the pool.
func (p *bufferPool) Put(buffer *[]byte) {
	if exponent := bits.Len(uint(cap(*buffer))) - 1; exponent >= 0 && exponent <= largestPooled {
		p.bySize[exponent].Put(buffer)
	}
}
