// Package backup implements `ferry backup`, `ferry restore` and `ferry inspect`.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/draft"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
)

// backupView describes an archive.
type backupView struct {
	File      string `json:"file"`
	Bytes     int64  `json:"bytes"`
	Taken     string `json:"taken"`
	Index     uint64 `json:"index"`
	ClusterID string `json:"cluster_id"`
	Node      string `json:"node"`
	Version   string `json:"version"`
	// Shards is left out unless the cluster is split.
	Shards []partView `json:"shards,omitempty"`
}

type partView struct {
	Shard uint32 `json:"shard"`
	Bytes int64  `json:"bytes"`
}

func viewBackup(file string, backup *archive.Reader) backupView {
	header := backup.Header
	view := backupView{
		File: file, Bytes: backup.Size, Taken: units.FormatTime(header.TakenMs), Index: header.Index,
		ClusterID: header.ClusterId, Node: header.Node, Version: header.Version,
	}
	for _, part := range header.Parts {
		if part.Shard != shardid.Catalog {
			view.Shards = append(view.Shards, partView{part.Shard, part.Bytes})
		}
	}
	return view
}

func (v backupView) String() string {
	if len(v.Shards) > 0 {
		return fmt.Sprintf("%s of cluster %s as of %s (the catalog and %s, through node %s)",
			units.FormatBytes(v.Bytes), v.ClusterID, v.Taken, units.Count(len(v.Shards), "shard"), v.Node)
	}
	return fmt.Sprintf("%s of cluster %s as of %s (entry %d, from node %s)", units.FormatBytes(v.Bytes), v.ClusterID, v.Taken, v.Index, v.Node)
}

// Command returns `ferry backup`.
func Command(env *cmdutil.Env) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Save all of a running cluster's data in one file",
		Long: `Stream a checksummed archive from any node. It holds all that the cluster had
acknowledged when the command began, and the cluster goes on serving. A FILE of -
is stdout. The file gets its name only once it is whole.

It holds every message and every user's secret, unencrypted, so only its owner
may read it. --timeout bounds a silence of the node, and not the whole backup.`,
		Example: cmdutil.Examples("ferry backup monday.ferry", "ferry backup - --server 10.0.0.2:8081 | zstd > monday.ferry.zst"),
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists, once the new backup is whole")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.CheckPathArg(args[0]); err != nil {
			return err
		}
		switch args[0] {
		case "":
			return cmdutil.Usagef("FILE is empty; give a path, or - for stdout")
		case "-":
			return backupToStdout(ctx, env, cluster)
		}
		return backupToFile(ctx, env, cluster, args[0], force)
	})
}

func backupToStdout(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client) error {
	if output.Columns(os.Stdout) > 0 {
		return cmdutil.Usagef("stdout is a terminal, and a backup is not text; redirect it, or give a FILE")
	}
	backup, err := download(ctx, env, cluster, os.Stdout)
	if err != nil {
		return err
	}
	view := viewBackup("-", backup)
	if env.JSON {
		env.Notes.JSON(view)
		_ = env.Notes.Flush() // The backup is complete even if this fails.
	}
	env.Note("backed up %s", view)
	return nil
}

func backupToFile(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, path string, force bool) error {
	file, err := draft.Create(path, force)
	if err == nil {
		defer file.Discard()
		var backup *archive.Reader
		if backup, err = download(ctx, env, cluster, file); err != nil {
			return err
		}
		if err = file.Commit(); err == nil {
			view := viewBackup(path, backup)
			env.Report(view, "wrote %s: %s", path, view)
		}
	}
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists; choose another name, or replace it with --force", path)
	}
	return err
}

// download copies a backup to out, and verifies its checksums on the way.
func download(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, out io.Writer) (*archive.Reader, error) {
	stream, err := cluster.Backup(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }() // It was only read.
	backup, err := readBackup(ctx, env, "backing up", io.TeeReader(stream, out), func(backup *archive.Reader) error {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, backup, make([]byte, 256<<10))
		return err
	})
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("the backup did not finish: %w", err)
	}
	return backup, err
}

// readBackup opens an archive and passes it to use. Reads show progress, and fail once ctx ends.
func readBackup(ctx context.Context, env *cmdutil.Env, label string, source io.Reader, use func(*archive.Reader) error) (*archive.Reader, error) {
	reader := &progressReader{ctx: ctx, source: source, bar: env.Progress(label, units.FormatBytes)}
	defer reader.bar.Close()
	backup, err := archive.NewReader(reader)
	if err == nil {
		reader.total = backup.Size
		err = use(backup)
	}
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return backup, err
}

type progressReader struct {
	ctx         context.Context
	source      io.Reader
	bar         *output.Progress
	done, total int64
}

func (r *progressReader) Read(into []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	count, err := r.source.Read(into)
	r.done += int64(count)
	r.bar.Set(r.done, r.total)
	return count, err
}
