package kv

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/ferrymq/ferry/internal/disk"
)

// corruption is Pebble's report of a bad file, in the terms of package disk.
type corruption struct{ error }

func (c corruption) Unwrap() []error { return []error{c.error, disk.ErrDamaged} }

// translate must see every error that comes from Pebble, so that callers can tell
// damage without importing Pebble.
func translate(err error) error {
	if err != nil && pebble.IsCorruptionError(err) {
		return corruption{err}
	}
	return err
}
