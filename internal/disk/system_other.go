//go:build !linux

package disk

import "os"

func allocate(file *os.File, size int64) error { return fillWithZeros(file, size) }

// SyncData makes a file's content durable.
func SyncData(file *os.File) error { return file.Sync() }

// OpenDirect returns nil, since only Linux has O_DIRECT.
func OpenDirect(string) *os.File { return nil }

func flushVolume(string) error { return nil }
