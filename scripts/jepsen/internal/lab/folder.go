//go:build linux

package lab

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

func (n *Node) copyPath() string { return filepath.Join(scratch, n.Name+"-copy") }

func (n *Node) setAsidePath() string { return filepath.Join(n.Data, "set-aside") }

// CopyFolder keeps a copy of a stopped or paused node's folder, for RevertFolder.
func (n *Node) CopyFolder() error {
	if err := os.RemoveAll(n.copyPath()); err != nil {
		return err
	}
	_, err := runTool("", "cp", "-a", n.Data, n.copyPath())
	return err
}

// RevertFolder replaces a stopped node's folder with the copy from CopyFolder.
func (n *Node) RevertFolder() error {
	if err := n.Wipe(); err != nil {
		return err
	}
	_, copied := runTool("", "cp", "-a", n.copyPath(), n.Data)
	// Sync, or a later power cut would tear the restored files.
	_, synced := runTool("", "sync", "--file-system", n.Data)
	return errors.Join(copied, synced, os.RemoveAll(n.copyPath()))
}

// HasSetAside reports whether any file in the node's set-aside folder contains text.
func (n *Node) HasSetAside(text string) (found bool) {
	// An unreadable file counts as not preserved.
	_ = filepath.WalkDir(n.setAsidePath(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			if found = bytes.Contains(content, []byte(text)); found {
				return fs.SkipAll
			}
		}
		return nil
	})
	return found
}

// DiscardSetAside deletes the set-aside folder, as an operator would after inspecting it.
func (n *Node) DiscardSetAside() error { return os.RemoveAll(n.setAsidePath()) }
