package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/disk/datadir"
)

// topicsShown bounds the topics that a restore names.
const topicsShown = 10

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
	// HeldTopics is those whose firing --hold-timers pauses.
	HeldTopics []string `json:"held_topics"`
	Warning    string   `json:"warning"`
}

func (a *app) restoreCommand() *cobra.Command {
	var options restoreOptions
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Offline: make a data folder from a backup", Args: arguments,
		Long: `Check a backup, and make a data folder of it. "ferry serve" on that folder is then
a new one-node cluster, to which you join empty nodes. The folder must be new or
empty. A FILE of - is stdin.

Whatever happened after the backup is lost, so a timer that was cancelled since is
pending again. Timers are therefore held until "ferry timer resume".`,
		Example: examples(
			"ferry restore monday.ferry --dry-run",
			"ferry restore monday.ferry --data /var/lib/ferry",
			"zstd -dc monday.ferry.zst | ferry restore - --data /var/lib/ferry"),
		RunE: a.run(func(cmd *cobra.Command, args []string) error {
			if options.file = args[0]; options.dir == "" && !options.dryRun {
				return usagef("--data is required: a new or empty folder to restore into; --dry-run only checks the backup")
			}
			return a.restore(cmd.Context(), options)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	folderPath.flag(flags, &options.dir, "data", "", "the new or empty `DIR` to restore into")
	flags.BoolVar(&options.holdTimers, "hold-timers", true, "pause firing in each topic that has timers, until you resume it; =false lets them fire")
	flags.BoolVar(&options.dryRun, "dry-run", false, "check the backup and say what it holds, but restore nothing")
	return a.offline(cmd)
}

func (a *app) restore(ctx context.Context, options restoreOptions) error {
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

	var restored cluster.Restored
	var backup *archive.Reader
	if options.dryRun {
		backup, err = a.readBackup(ctx, "checking", source, func(backup *archive.Reader) (err error) {
			restored.Summary, err = cluster.PlanRestore(backup, time.Now())
			return err
		})
	} else if err = a.checkFirst(ctx, source); err == nil {
		backup, err = a.readBackup(ctx, "restoring", source, func(backup *archive.Reader) (err error) {
			restored, err = cluster.Restore(cluster.RestoreConfig{Backup: backup, Dir: options.dir, HoldTimers: options.holdTimers, Now: time.Now()})
			return err
		})
	}
	if err != nil && ctx.Err() != nil {
		return err
	} else if err != nil {
		return fmt.Errorf("cannot restore %s: %w", name, err)
	}
	a.reportRestore(options, viewBackup(options.file, backup), restored)
	return nil
}

func openBackup(path string) (file *os.File, name string, err error) {
	if path == "-" {
		if output.Columns(os.Stdin) > 0 {
			return nil, "", usagef("stdin is a terminal; pipe a backup in, or give a FILE")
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

// checkFirst reads a file through before anything is written. A pipe can be read only
// once, so it is checked as it is unpacked.
func (a *app) checkFirst(ctx context.Context, source *os.File) error {
	if info, err := source.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	start, err := source.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = a.readBackup(ctx, "checking", source, cluster.CheckBackup)
	}
	if err == nil {
		_, err = source.Seek(start, io.SeekStart)
	}
	return err
}

func (a *app) reportRestore(options restoreOptions, backup backupView, restored cluster.Restored) {
	view := restoreView{
		Backup: backup, DryRun: options.dryRun, Data: options.dir, ClusterID: restored.ClusterID,
		contentView: viewContent(restored.Summary), HeldTopics: []string{},
		Warning: "later cancels are lost, so a timer that was cancelled after " + backup.Taken +
			" is pending again. Later sends, acks and changes to users are lost too.",
	}
	if options.holdTimers {
		view.HeldTopics = orEmpty(restored.TimerTopics)
	}
	if a.json {
		a.out.JSON(view)
		return
	}
	a.out.Linef("The backup is sound: %s.", backup)
	a.out.Linef("It holds %s.", view.contentView)
	a.out.Linef("%s", overdueNotice(options, restored))
	if restored.Transactions > 0 {
		a.out.Linef("Undecided transactions stay so until their producers answer a check, or you end them; see `ferry txn list`.")
	}
	a.out.Linef("Warning: %s", view.Warning)
	if options.dryRun {
		a.out.Linef("Nothing was restored.")
		return
	}
	a.out.Linef("%s is now the one node of the new cluster %s. Start it, and join empty nodes to it:", options.dir, restored.ClusterID)
	a.out.Linef("  ferry serve --data %s", forShell(options.dir))
	which := "--all"
	if restored.PausedTopics > 0 {
		which = "--held" // Those stay as their operator left them.
	}
	a.reportHeld(view.HeldTopics, which)
}

func (a *app) reportHeld(topics []string, resumeFlag string) {
	if len(topics) == 0 {
		return
	}
	names := strings.Join(topics[:min(len(topics), topicsShown)], ", ")
	if more := len(topics) - topicsShown; more > 0 {
		names += fmt.Sprintf(" and %d more", more)
	}
	a.out.Linef("Timers are held in %s: %s. None fires there, new ones included, until you resume them.", counted(len(topics), "topic"), names)
	a.out.Linef("Cancel what must not fire, and then run:")
	a.out.Linef("  ferry timer resume %s", resumeFlag)
}

func overdueNotice(options restoreOptions, restored cluster.Restored) string {
	overdue, firing := int64(restored.TimersOverdue), int64(restored.TimersOverdue-restored.TimersPaused)
	notice := counted(overdue, "timer") + " are overdue"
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

var bareInShell = regexp.MustCompile(`^[\w%./:@+=,-]+$`)

// forShell quotes a text for a command that the user may paste.
func forShell(text string) string {
	if bareInShell.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
