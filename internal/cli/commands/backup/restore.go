package backup

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	clusterbackup "github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type restoreOptions struct {
	file, dir          string
	holdTimers, dryRun bool
}

type restoreView struct {
	Backup    backupView `json:"backup"`
	DryRun    bool       `json:"dry_run"`
	Data      string     `json:"data,omitempty"`
	ClusterID string     `json:"cluster_id,omitempty"`
	contentView
	// HeldTopics are the topics whose timers --hold-timers pauses.
	HeldTopics []string `json:"held_topics"`
	Warning    string   `json:"warning"`
}

// RestoreCommand returns `ferry restore`.
func RestoreCommand(env *cmdutil.Env) *cobra.Command {
	var options restoreOptions
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Offline: make a data folder from a backup", Args: cmdutil.CheckArgs,
		Long: `Check a backup, and make a data folder of it. "ferry serve" on that folder is then
a new one-node cluster, to which you join empty nodes. The folder must be new or
empty. A FILE of - is stdin.

Whatever happened after the backup is lost, so a timer that was cancelled since is
pending again. Timers are therefore held until "ferry timer resume".`,
		Example: cmdutil.Examples(
			"ferry restore monday.ferry --dry-run",
			"ferry restore monday.ferry --data /var/lib/ferry",
			"zstd -dc monday.ferry.zst | ferry restore - --data /var/lib/ferry"),
		RunE: env.Run(func(cmd *cobra.Command, args []string) error {
			if options.file = args[0]; options.dir == "" && !options.dryRun {
				return cmdutil.Usagef("--data is required: a new or empty folder to restore into; --dry-run only checks the backup")
			}
			return restore(cmd.Context(), env, options)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flagtype.DirPath.Var(flags, &options.dir, "data", "", "the new or empty `DIR` to restore into")
	flags.BoolVar(&options.holdTimers, "hold-timers", true, "pause firing in each topic that has timers or schedules, until you resume it; =false lets them fire")
	flags.BoolVar(&options.dryRun, "dry-run", false, "check the backup and say what it holds, but restore nothing")
	return env.Offline(cmd)
}

func restore(ctx context.Context, env *cmdutil.Env, options restoreOptions) error {
	if options.dir != "" {
		if err := datadir.CheckVacant(options.dir); err != nil {
			return err
		}
	}
	source, name, err := openBackup(options.file)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // It was only read.

	var restored clusterbackup.Restored
	var backup *archive.Reader
	if options.dryRun {
		backup, err = readBackup(ctx, env, "checking", source, func(backup *archive.Reader) (err error) {
			restored.Summary, err = clusterbackup.PlanRestore(backup, time.Now())
			return err
		})
	} else if err = verifyBeforeRestore(ctx, env, source); err == nil {
		backup, err = readBackup(ctx, env, "restoring", source, func(backup *archive.Reader) (err error) {
			restored, err = clusterbackup.Restore(clusterbackup.RestoreConfig{Backup: backup, Dir: options.dir, HoldTimers: options.holdTimers, Now: time.Now()})
			return err
		})
	}
	if err != nil && ctx.Err() != nil {
		return err
	} else if err != nil {
		return fmt.Errorf("cannot restore %s: %w", name, err)
	}
	reportRestore(env, options, viewBackup(options.file, backup), restored)
	return nil
}

func openBackup(path string) (file *os.File, name string, err error) {
	if path == "-" {
		if output.Columns(os.Stdin) > 0 {
			return nil, "", cmdutil.Usagef("stdin is a terminal; pipe a backup in, or give a FILE")
		}
		return os.Stdin, "stdin", nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, "", fmt.Errorf("%s is a folder; give a file that `ferry backup` wrote", path)
	}
	if file, err = os.Open(path); err != nil {
		return nil, "", fmt.Errorf("cannot read the backup: %w", err)
	}
	return file, path, nil
}

// verifyBeforeRestore verifies a regular file before anything is written, and rewinds it. A pipe
// can be read only once, so it is verified during the restore instead.
func verifyBeforeRestore(ctx context.Context, env *cmdutil.Env, source *os.File) error {
	if info, err := source.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	start, err := source.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = readBackup(ctx, env, "checking", source, clusterbackup.Check)
	}
	if err == nil {
		_, err = source.Seek(start, io.SeekStart)
	}
	return err
}

func reportRestore(env *cmdutil.Env, options restoreOptions, backup backupView, restored clusterbackup.Restored) {
	view := restoreView{
		Backup: backup, DryRun: options.dryRun, Data: options.dir, ClusterID: restored.ClusterID,
		contentView: viewContent(restored.Summary), HeldTopics: []string{},
		Warning: "later cancels are lost, so a timer that was cancelled after " + backup.Taken +
			" is pending again. Later sends, acks and changes to users are lost too.",
	}
	if options.holdTimers {
		view.HeldTopics = views.OrEmpty(restored.TimerTopics)
	}
	if env.JSON {
		env.Out.JSON(view)
		return
	}
	env.Out.Linef("The backup is sound: %s.", backup)
	env.Out.Linef("It holds %s.", view.contentView)
	env.Out.Linef("%s", overdueNotice(options, restored))
	if restored.Transactions > 0 {
		env.Out.Linef("Undecided transactions stay so until their producers answer a check, or you end them; see `ferry txn list`.")
	}
	env.Out.Linef("Warning: %s", view.Warning)
	if options.dryRun {
		env.Out.Linef("Nothing was restored.")
		return
	}
	env.Out.Linef("%s is now the one node of the new cluster %s. Start it, and join empty nodes to it:", options.dir, restored.ClusterID)
	env.Out.Linef("  ferry serve --data %s", shellQuote(options.dir))
	resumeFlag := "--all"
	if restored.PausedTopics > 0 {
		resumeFlag = "--held" // Topics that an operator paused stay paused.
	}
	cmdutil.PrintHeldTopics(env.Out, view.HeldTopics, resumeFlag)
}

func overdueNotice(options restoreOptions, restored clusterbackup.Restored) string {
	overdue, firing := int64(restored.TimersOverdue), int64(restored.TimersOverdue-restored.TimersPaused)
	notice := units.Count(overdue, "timer") + " are overdue"
	if overdue == 1 {
		notice = "1 timer is overdue"
	}
	switch {
	case overdue == 0:
		return notice + "."
	case options.holdTimers || firing == 0:
		return notice + ", and will wait until firing is resumed."
	case firing < overdue:
		notice += fmt.Sprintf(", of which %d will fire as the node starts", firing)
	default:
		notice += ", and will fire as the node starts"
	}
	return notice + ". To look first, restore without --hold-timers=false."
}

var needsNoQuoting = regexp.MustCompile(`^[\w%./:@+=,-]+$`)

// shellQuote quotes a text for a command that the user may paste.
func shellQuote(text string) string {
	if needsNoQuoting.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
