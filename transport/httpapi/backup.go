package httpapi

import (
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	archiveType = "application/octet-stream"
	// backupTimeout allows a node to catch up with its leader.
	backupTimeout = 90 * time.Second
)

// backup is a POST, so that no link or image can start one.
func backup(c *call, _ *struct{}) (func(huma.Context), error) {
	if err := c.server.Admit(c, c.user.Key, c.user.Secret, access.ClusterAdmin); err != nil {
		return nil, err
	}
	archive, err := c.server.Backup(c.room, &apipb.BackupRequest{PatienceMs: c.timeout.Milliseconds()})
	if err != nil {
		return nil, err
	}
	return func(huma.Context) {
		defer func() { _ = archive.Close() }() // It was only read.
		c.reply.Header().Set("Content-Type", archiveType)
		if _, err := io.Copy(c.reply, archive); err != nil {
			c.server.Logger.Warn("broke off a backup", "to", c.request.RemoteAddr, "error", err)
			panic(http.ErrAbortHandler) // The reply then lacks its last chunk, so no client takes it for whole.
		}
	}, nil
}
