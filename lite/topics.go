package lite

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Topic is one lite topic. Its messages lie among the others of its parent.
type Topic struct {
	Parent uint64
	Name   string
	// The lite topic holds the lite offsets in [First, Next).
	First, Next uint64
	// sent is the time of its last send, and filed the time in its row by age.
	sent, filed int64
	// newest is the parent's offset of its last message, which has no row yet.
	newest uint64
	// cohort is 0 if its row by age is its own.
	cohort uint64
}

// Topics holds the lite topics of every parent.
type Topics struct {
	kv      *kv.Store
	parents map[uint64]*parent
	rows    unsavedRows
	cohort  openCohort
	level   uint32
}

type parent struct {
	count uint64
	// These two only save scans, and are not replicated. No row by age is before oldest, and
	// noneSpared says that no lite topic is filed under spared.
	oldest     int64
	noneSpared bool
	changed    bool
	// names saves the first send to a lite topic a lookup in the KV store. It is nil until a send
	// needs it.
	names *nameFilter
}

// LoadTopics reads what the last Flush left in the KV store.
func LoadTopics(config Config) *Topics {
	t := &Topics{
		kv: config.KV, parents: make(map[uint64]*parent),
		rows: unsavedRows{config.KV, make(map[string][]byte)}, cohort: openCohort{kv: config.KV},
	}
	t.kv.ScanPrefix(kv.TableLiteParents.Key(), func(key kv.Key, value []byte) bool {
		id, _ := key.CutUint()
		count, _ := kv.Key(value).CutUint()
		t.parents[id] = &parent{count: count}
		return true
	})
	return t
}

// SetLevel gives the cluster's feature level.
func (t *Topics) SetLevel(level uint32) { t.level = level }

// Flush writes what is kept in memory to the KV store.
func (t *Topics) Flush() {
	t.rows.flush()
	t.cohort.close()
	for id, p := range t.parents {
		switch key := kv.TableLiteParents.Key().Uint(id); {
		case p.count == 0:
			t.kv.Delete(key)
			delete(t.parents, id)
		case p.changed:
			t.kv.Set(key, kv.Key(nil).Uint(p.count))
			p.changed = false
			if p.names != nil && p.names.count > 2*p.count+staleNames {
				p.names = nil
			}
		}
	}
}

func (topic *Topic) key(table kv.Table) kv.Key {
	return table.Key().Uint(topic.Parent).Text(topic.Name)
}

func (topic *Topic) messageKey(offset uint64) kv.Key {
	return topic.key(kv.TableLiteMessages).Uint(offset)
}

func filedKey(parent uint64, clock int64) kv.Key {
	return kv.TableLiteByAge.Key().Uint(parent, uint64(clock))
}

// Count is how many lite topics a parent has.
func (t *Topics) Count(parent uint64) uint64 {
	if p := t.parents[parent]; p != nil {
		return p.count
	}
	return 0
}

// Get returns a lite topic, which is empty if it does not exist.
func (t *Topics) Get(parent uint64, name string) (topic *Topic, exists bool) {
	topic = &Topic{Parent: parent, Name: name}
	value, exists := t.rows.get(topic.key(kv.TableLiteTopics))
	var sent, filed uint64
	kv.CutVarints(value, &topic.First, &topic.Next, &sent, &filed, &topic.newest, &topic.cohort)
	topic.sent, topic.filed = int64(sent), int64(filed)
	return topic, exists
}

func (t *Topics) save(topic *Topic) {
	value := kv.Varints(topic.First, topic.Next, uint64(topic.sent), uint64(topic.filed), topic.newest)
	if topic.cohort != 0 {
		value = binary.AppendUvarint(value, topic.cohort)
	}
	t.rows.set(topic.key(kv.TableLiteTopics), value)
}

func (t *Topics) file(topic *Topic, clock int64) {
	if topic.filed = clock; topic.cohort != 0 {
		t.cohort.add(topic)
	} else {
		t.kv.Set(filedKey(topic.Parent, clock).Text(topic.Name), nil)
	}
	p := t.parents[topic.Parent]
	p.oldest, p.noneSpared = min(p.oldest, clock), p.noneSpared && clock != spared
}

func (t *Topics) unfile(topic *Topic) {
	if topic.cohort != 0 {
		t.cohort.remove(topic)
		topic.cohort = 0
	} else {
		t.kv.DeleteOnce(filedKey(topic.Parent, topic.filed).Text(topic.Name))
	}
}

// Append adds the message at an offset of the parent to a lite topic, which it
// makes if need be, and returns its lite offset.
func (t *Topics) Append(parentID uint64, name string, parentOffset uint64, clock int64) (offset uint64) {
	p := t.parents[parentID]
	if p == nil {
		p = &parent{oldest: clock}
		t.parents[parentID] = p
	}
	if p.names == nil {
		p.names = &nameFilter{complete: p.count == 0}
	}
	if !p.names.complete {
		t.loadNames(parentID, p.names)
	}
	topic, exists := &Topic{Parent: parentID, Name: name}, false
	if unseen := p.names.add(name); !unseen || !p.names.complete {
		topic, exists = t.Get(parentID, name)
	}
	if !exists {
		p.count, p.changed = p.count+1, true
		if t.level >= 3 {
			topic.cohort, topic.newest = cohortOf(parentOffset), parentOffset
		}
		t.file(topic, clock)
	} else if topic.First < topic.Next {
		t.kv.Set(topic.messageKey(topic.Next-1), kv.Varints(topic.newest))
	}
	topic.Next, topic.sent, topic.newest = topic.Next+1, clock, parentOffset
	t.save(topic)
	return topic.Next - 1
}

func (t *Topics) loadNames(parent uint64, into *nameFilter) {
	// A name that is new since the last Flush is in the filter already.
	names := namesAfter(t.kv, kv.TableLiteTopics.Key().Uint(parent), into.loadedTo, namesPerSend)
	for _, name := range names {
		into.add(name)
		into.loadedTo = name
	}
	into.complete = len(names) < namesPerSend
}

// At returns the parent's offset of a message that the lite topic holds.
func (t *Topics) At(topic *Topic, offset uint64) (parentOffset uint64) {
	if offset+1 == topic.Next {
		return topic.newest
	}
	value, found := t.kv.Get(topic.messageKey(offset))
	if !found {
		t.kv.Fail(fmt.Errorf("damaged state: lite topic %q of topic %d has no message %d", topic.Name, topic.Parent, offset))
	}
	kv.CutVarints(value, &parentOffset)
	return parentOffset
}

// Trim drops a lite topic's oldest messages.
func (t *Topics) Trim(topic *Topic, count uint64) {
	for range count {
		if topic.First++; topic.First < topic.Next {
			t.kv.DeleteOnce(topic.messageKey(topic.First - 1))
		}
	}
	if topic.First == topic.Next && topic.filed == spared {
		t.refile(topic, topic.sent)
	}
	t.save(topic)
}

// Delete drops a lite topic that has been trimmed of every message.
func (t *Topics) Delete(topic *Topic) {
	t.rows.delete(topic.key(kv.TableLiteTopics))
	t.unfile(topic)
	p := t.parents[topic.Parent]
	p.count, p.changed = p.count-1, true
}

// DeleteParent drops all of a parent's lite topics.
func (t *Topics) DeleteParent(id uint64) {
	t.cohort.close()
	if t.Count(id) == 0 {
		return
	}
	t.rows.flush()
	for _, table := range []kv.Table{kv.TableLiteTopics, kv.TableLiteMessages, kv.TableLiteByAge} {
		t.kv.DeletePrefix(table.Key().Uint(id))
	}
	t.parents[id].count = 0
}

// Names returns up to limit of a parent's lite topics that follow a name.
func (t *Topics) Names(parent uint64, after string, limit int) []string {
	return t.rows.namesAfter(kv.TableLiteTopics.Key().Uint(parent), after, limit)
}

func namesAfter(store *kv.Store, prefix kv.Key, after string, limit int) (names []string) {
	store.Scan(prefix.Text(after).End(), prefix.End(), func(key kv.Key, _ []byte) bool {
		name, _ := key[len(prefix):].CutText()
		names = append(names, name)
		return len(names) < limit
	})
	return names
}

// A send does not update a lite topic's row by age. Idle does, when it reaches a lite topic
// that has had a send since. So a busy lite topic costs one update in each idle period.

// spared is the time under which an idle lite topic is filed while its messages are kept.
const spared = math.MaxInt64 - 1

// Idleness says which of a parent's lite topics have expired.
type Idleness struct {
	Parent uint64
	// A lite topic is idle if its last send was at or before SentBy.
	SentBy int64
	// KeepNonEmpty keeps idle lite topics that still have messages.
	KeepNonEmpty bool
}

// MayBeIdle reports whether Idle has anything to look at.
func (t *Topics) MayBeIdle(idle Idleness) (found bool) {
	t.scanIdle(idle, func(string) bool {
		found = true
		return false
	})
	return found
}

// Idle looks at up to limit lite topics, and calls expire for those that have expired. It
// returns how many it looked at.
func (t *Topics) Idle(idle Idleness, limit int, expire func(*Topic) (goOn bool)) (looked int) {
	t.scanIdle(idle, func(name string) bool {
		switch topic, _ := t.Get(idle.Parent, name); {
		case topic.sent > idle.SentBy:
			t.refile(topic, topic.sent)
		case idle.KeepNonEmpty && topic.First < topic.Next:
			t.refile(topic, spared)
		case !expire(topic):
			limit = 0
		}
		looked++
		return looked < limit
	})
	return looked
}

func (t *Topics) refile(topic *Topic, clock int64) {
	t.unfile(topic)
	t.file(topic, clock)
	t.save(topic)
}

func (t *Topics) scanIdle(idle Idleness, visit func(name string) bool) {
	p, goOn := t.parents[idle.Parent], true
	if p == nil || p.count == 0 {
		return
	}
	scan := func(from, to int64, seen func(filed int64) (visitIt bool)) {
		t.cohort.close()
		t.kv.Scan(filedKey(idle.Parent, from), filedKey(idle.Parent, to), func(key kv.Key, cohort []byte) bool {
			filed, names := key[len(filedKey(0, 0))-8:].CutUint()
			if !seen(int64(filed)) {
				return false
			}
			if len(cohort) > 0 {
				names = cohort
			}
			for goOn && len(names) > 0 {
				var name string
				name, names = names.CutText()
				goOn = visit(name)
			}
			return goOn
		})
	}
	if from := p.oldest; from <= idle.SentBy {
		p.oldest = spared
		scan(from, spared, func(filed int64) bool {
			p.oldest = min(p.oldest, filed)
			return filed <= idle.SentBy
		})
	}
	if goOn && !idle.KeepNonEmpty && !p.noneSpared {
		p.noneSpared = true
		scan(spared, spared+1, func(int64) bool {
			p.noneSpared = false
			return true
		})
	}
}

func progressKey(group uint64, name string) kv.Key {
	return kv.TableLiteProgress.Key().Uint(group).Text(name)
}

// Progress is a group's place in a lite topic.
type Progress struct {
	// The group has finished every lite offset before Offset.
	Offset uint64
	// Runs may also have finished some from there up to RunEnd, which is else 0.
	RunEnd uint64
}

// Progress returns what SetProgress last recorded.
func (t *Topics) Progress(group uint64, name string) (progress Progress, known bool) {
	value, known := t.kv.Get(progressKey(group, name))
	kv.CutVarints(value, &progress.Offset, &progress.RunEnd)
	return progress, known
}

// SetProgress records a group's place.
func (t *Topics) SetProgress(group uint64, name string, progress Progress) {
	value := kv.Varints(progress.Offset)
	if progress.RunEnd != 0 {
		value = kv.Varints(progress.Offset, progress.RunEnd)
	}
	t.kv.Set(progressKey(group, name), value)
}

// ForgetProgress undoes SetProgress.
func (t *Topics) ForgetProgress(group uint64, name string) { t.kv.Delete(progressKey(group, name)) }

// ClearProgress forgets a group's place in every lite topic.
func (t *Topics) ClearProgress(group uint64) {
	t.kv.DeletePrefix(kv.TableLiteProgress.Key().Uint(group))
}
