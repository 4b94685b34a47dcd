package statehash

import (
	"cmp"
	"context"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/timer"
)

type hasher struct {
	digest *xxhash.Digest
	level  uint32
	log    *commitlog.Log
	buffer []byte
}

// add writes a length first, so that parts cannot run together.
func (h *hasher) add(part []byte) {
	var length [4]byte
	binary.LittleEndian.PutUint32(length[:], uint32(len(part)))
	_, _ = h.digest.Write(length[:])
	_, _ = h.digest.Write(part)
}

func (h *hasher) addRecord(position uint64) error {
	payload, err := h.log.Read(position, h.buffer)
	h.add(payload)
	return record.AsDamage(err)
}

func (h *hasher) keys(ctx context.Context, view *kv.View) (err error) {
	walkErr := view.Walk(func(key kv.Key, value []byte) bool {
		if table := kv.Table(key[0]); table == kv.TableUnfiled || table == kv.TableTimerChunks {
			return ctx.Err() == nil
		}
		h.add(key)
		switch kv.Table(key[0]) {
		case kv.TableCursors:
			err = queue.HashCursor(h.digest, h.level, value)
		case kv.TableIndexes:
			err = queue.HashIndex(h.digest, h.level, value)
		case kv.TableKept:
			var entry queue.Entry
			if _, entry, err = queue.DecodeKept(key, value); err == nil {
				err = h.addRecord(entry.Position)
			}
			h.add(value)
		case kv.TableTransactions:
			err = h.addRecord(txn.Position(key))
			h.add(value)
		case kv.TableTimers:
			var pending timer.Timer
			if pending, err = timer.Decode(key, value); err == nil {
				err = h.addRecord(pending.Position)
			}
			h.add(value)
		default:
			h.add(value)
		}
		return err == nil && ctx.Err() == nil
	})
	return cmp.Or(err, walkErr, ctx.Err())
}

func (h *hasher) indexes(ctx context.Context, indexes []queue.Reader) error {
	var encoded []byte
	for _, index := range indexes {
		for offset := index.Filed; offset < index.Next; offset++ {
			if !index.Holds(offset) {
				continue
			}
			entry, err := index.Get(offset)
			if err == nil {
				encoded = entry.AppendTo(encoded[:0], offset)
				h.add(encoded)
				err = h.addRecord(entry.Position)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
		}
	}
	return nil
}
