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
	_, err := tool("", "cp", "-a", n.Data, n.copyPath())
	return err
}

// RevertFolder puts that copy in the place of a stopped node's folder.
func (n *Node) RevertFolder() error {
	if err := n.Wipe(); err != nil {
		return err
	}
	_, copied := tool("", "cp", "-a", n.copyPath(), n.Data)
	// Or a power cut would tear it.
	_, synced := tool("", "sync", "--file-system", n.Data)
	return errors.Join(copied, synced, os.RemoveAll(n.copyPath()))
}

// HasSetAside reports whether a text is in any history that the node has set aside.
func (n *Node) HasSetAside(text string) (found bool) {
	// What cannot be read has not been kept.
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

// DiscardSetAside deletes those histories, as an operator does who has looked at them.
func (n *Node) DiscardSetAside() error { return os.RemoveAll(n.setAsidePath()) }
