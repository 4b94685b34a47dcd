package lite

import (
	"bytes"
	"fmt"

	"github.com/ferrymq/ferry/fsm/kv"
)

// A cohort is the lite topics that began at one time, within one span of their parent's offsets.
// From feature level 3 they share a row by age, so a new lite topic costs little more than one row.

// cohortSpan bounds a cohort, whose row is rewritten when one leaves. Replicas must agree on it.
const cohortSpan = 64

// cohortOf numbers the cohort of a lite topic that begins at an offset of its parent. It is never 0.
func cohortOf(parentOffset uint64) uint64 { return parentOffset/cohortSpan + 1 }

type cohortID struct {
	parent uint64
	filed  int64
	number uint64
}

// The empty name sets the row apart from those of single lite topics.
func (id cohortID) key() kv.Key { return filedKey(id.parent, id.filed).Text("").Uint(id.number) }

// openCohort caches the row that was last changed, since its names mostly come and go together.
type openCohort struct {
	kv *kv.Store
	id cohortID
	// Each name ends in a zero byte.
	names []byte
}

func (c *openCohort) open(topic *Topic, mayExist bool) {
	if id := (cohortID{topic.Parent, topic.filed, topic.cohort}); id != c.id {
		c.close()
		if c.id, c.names = id, c.names[:0]; mayExist {
			c.names, _ = c.kv.Get(id.key())
		}
	}
}

// close writes the row, if one is open.
func (c *openCohort) close() {
	switch {
	case c.id == cohortID{}:
	case len(c.names) == 0:
		c.kv.Delete(c.id.key())
	default:
		c.kv.Set(c.id.key(), c.names)
	}
	c.id = cohortID{}
}

// add takes a lite topic whose only message is its newest.
func (c *openCohort) add(topic *Topic) {
	c.open(topic, topic.newest%cohortSpan != 0)
	c.names = append(append(c.names, topic.Name...), 0)
}

func (c *openCohort) remove(topic *Topic) {
	c.open(topic, true)
	at := 0
	for name := range bytes.SplitSeq(c.names, []byte{0}) {
		end := at + len(name) + 1
		if string(name) == topic.Name {
			c.names = append(c.names[:at], c.names[end:]...)
			return
		}
		at = end
	}
	c.kv.Fail(fmt.Errorf("damaged state: lite topic %q of topic %d is not in its row by age", topic.Name, topic.Parent))
}
