package timer

import "testing"

func TestTheCancelLogKeepsOnlyTheLatest(t *testing.T) {
	const count = DescribedCancels + chapterCancels + 1
	log := newRig(t, 0).Cancels()
	memory := Memory{Millis: 1 << 40}
	for position := range uint64(count) {
		memory.Clock++
		log.add(Timer{Position: position, Due: 7}, ByKey, memory)
	}
	log.flush()
	*log = loadCancelLog(log.kv)
	for position, want := range map[uint64]bool{0: false, chapterCancels - 1: false, chapterCancels: true, count - 1: true} {
		if cancel, known := log.Find(position, memory); known != want || known && cancel != (Cancellation{Cause: ByKey, Due: 7}) {
			t.Errorf("the cancel at %d is %v, %v", position, cancel, known)
		}
	}
	if log.Reach(memory) != DescribedCancels+1 || log.Oldest() != chapterCancels+1 {
		t.Errorf("the log reaches back %d ms, to %d", log.Reach(memory), log.Oldest())
	}
}
