package cluster

import (
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/commitlog"
)

const keyIndexPeriod = time.Second

// buildKeyIndex keeps the index of ids and keys up with the commit log. A failure only makes
// look-ups slower.
func (s *Shard) buildKeyIndex() {
	life, failureLog := s.host.life, rate.Sometimes{Interval: time.Minute}
	for life.Sleep(keyIndexPeriod) {
		for worked := true; worked; {
			var err error
			if worked, err = s.fsm.KeyIndex().Step(life.Context()); err != nil && life.Err() == nil && !errors.Is(err, commitlog.ErrClosed) {
				failureLog.Do(func() { s.host.logger.Warn("cannot extend the look-up index", "error", err) })
			}
		}
	}
}
