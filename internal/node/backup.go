package node

import "github.com/ferrymq/ferry/transport/admin"

func (n *Node) registerBackup(l *life) {
	admin.RegisterBackups(l.server, admin.BackupConfig{Open: l.broker.Backup})
}
