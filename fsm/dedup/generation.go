package dedup

import "math"

const (
	bucketSlots = 16
	// eachTag has a 1 in each of the four tags of a word.
	eachTag = 0x0001_0001_0001_0001
)

// generation is a hash table that is filled once. Nearly every lookup is for a key that it
// lacks, so the tags lie together, and a bucket's are compared with no branch between them.
type generation struct {
	buckets []bucket
	// places has the index in blocks of each slot's send.
	places []uint16
	used   int
	blocks []Block
	// trimmed is how many of the blocks are forgotten.
	trimmed int
}

// bucket has a 16-bit tag for each slot, or 0. It fills in order, and overflows into the next.
type bucket [bucketSlots / 4]uint64

func tagOf(key uint64) uint64 { return max(key>>48, 1) }

func (b *bucket) tag(slot int) uint64 { return b[slot/4] >> (slot % 4 * 16) & math.MaxUint16 }

func (b *bucket) full() bool { return b.tag(bucketSlots-1) != 0 }

func (b *bucket) has(tag uint64) bool {
	// Subtracting 1 sets the top bit of a tag that the xor has made 0.
	tags := tag * eachTag
	w, x, y, z := b[0]^tags, b[1]^tags, b[2]^tags, b[3]^tags
	return ((w-eachTag)&^w|(x-eachTag)&^x|(y-eachTag)&^y|(z-eachTag)&^z)&(eachTag<<15) != 0
}

// newGeneration takes a power of two.
func newGeneration(slots int) *generation {
	return &generation{buckets: make([]bucket, slots/bucketSlots), places: make([]uint16, slots)}
}

func (g *generation) full() bool {
	return g.used >= len(g.places)*3/4 || len(g.blocks) == math.MaxUint16
}

func (g *generation) home(key uint64) int { return int(key & uint64(len(g.buckets)-1)) }

func (g *generation) next(at int) int { return (at + 1) & (len(g.buckets) - 1) }

// add files a key under the newest block.
func (g *generation) add(key uint64) {
	at, slot := g.home(key), 0
	for g.buckets[at].full() {
		at = g.next(at)
	}
	b := &g.buckets[at]
	for b.tag(slot) != 0 {
		slot++
	}
	b[slot/4] |= tagOf(key) << (slot % 4 * 16)
	g.places[at*bucketSlots+slot] = uint16(len(g.blocks) - 1)
	g.used++
}

// find reports false if yield has.
func (g *generation) find(key uint64, yield func(Block) bool) bool {
	tag := tagOf(key)
	for at := g.home(key); ; at = g.next(at) {
		b := &g.buckets[at]
		if b.has(tag) {
			for slot, place := range g.places[at*bucketSlots:][:bucketSlots] {
				if b.tag(slot) == tag && int(place) >= g.trimmed && !yield(g.blocks[place]) {
					return false
				}
			}
		}
		if !b.full() {
			return true
		}
	}
}
