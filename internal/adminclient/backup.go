package adminclient

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Backup streams an archive from one node. It fails over to the next node only until the first
// byte arrives. The client's timeout is an idle timeout here, not a limit on the whole download.
func (c *Client) Backup(ctx context.Context) (_ io.ReadCloser, err error) {
	for range c.conn.seeds {
		picking, cancel := context.WithTimeout(ctx, c.conn.config.Timeout)
		s, pickErr := c.conn.pick(picking)
		if cancel(); pickErr != nil {
			return nil, errors.Join(err, pickErr)
		}
		var started *download
		if started, err = s.startBackup(ctx, c.conn.config.Timeout); err == nil {
			return started, nil
		}
		if code := fault.CodeOf(err); !fault.Transient(err) && code != apipb.Code_LIMIT_REACHED && code != apipb.Code_DAMAGED {
			break
		}
		c.conn.current.CompareAndSwap(s, nil)
		c.conn.failed.Store(s)
	}
	return nil, err
}

// download is a backup stream. It is not safe for concurrent use.
type download struct {
	address string
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelCauseFunc
	stream  apipb.Backups_TakeClient
	unread  []byte
}

func (s *server) startBackup(ctx context.Context, timeout time.Duration) (*download, error) {
	d := &download{address: s.address, timeout: timeout}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	err := d.withIdleTimeout(func() (err error) {
		d.stream, err = apipb.NewBackupsClient(s.conn).Take(d.ctx, &apipb.BackupRequest{PatienceMs: timeout.Milliseconds()})
		return err
	})
	if err == nil {
		err = d.fill()
	}
	if err != nil {
		d.cancel(nil)
		return nil, err
	}
	return d, nil
}

// withIdleTimeout runs step, and cancels the stream if step outlasts the timeout.
func (d *download) withIdleTimeout(step func() error) error {
	idleTimer := time.AfterFunc(d.timeout, func() {
		d.cancel(fault.New(apipb.Code_UNAVAILABLE, "%s sent nothing for %s", d.address, d.timeout))
	})
	defer idleTimer.Stop()
	switch err := step(); {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case d.ctx.Err() != nil:
		return context.Cause(d.ctx)
	default:
		return fromStatus(d.address, err)
	}
}

func (d *download) fill() (err error) {
	for len(d.unread) == 0 && err == nil {
		err = d.withIdleTimeout(func() error {
			chunk, err := d.stream.Recv()
			d.unread = chunk.GetData()
			return err
		})
	}
	return err
}

func (d *download) Read(into []byte) (int, error) {
	err := d.fill()
	count := copy(into, d.unread)
	d.unread = d.unread[count:]
	return count, err
}

func (d *download) Close() error {
	d.cancel(nil)
	return nil
}
