// Package migrate is `ferry import`, which copies another broker's data into the cluster.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/units"
)

// followPause is the wait between two passes of --follow.
const followPause = time.Second

// Command returns `ferry import`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("import", "Copy another broker's data into the cluster", rocketmqCommand(env))
}

func rocketmqCommand(env *cmdutil.Env) *cobra.Command {
	var (
		from   sourceFlags
		config importer.Config
		follow bool
	)
	cmd := &cobra.Command{
		Use: "rocketmq", Short: "Copy a running RocketMQ cluster, and change nothing there",
		Long: `Copy topics, groups, unconsumed messages with each group's position, pending timers and
delay levels, retries and dead letters. The cluster remembers how far the import has come,
so it is safe to stop, to repeat, and to run twice at once. It ends by comparing counts.
Exit 1 if they differ, or if something could not be brought.

With --follow it keeps up with RocketMQ's producers and consumers until it gets SIGINT or
SIGTERM. It then copies the rest, and compares.`,
		Example: cmdutil.Examples("ferry import rocketmq --namesrv 10.0.0.5:9876 --dry-run",
			"ferry import rocketmq --namesrv 10.0.0.5:9876 --topic orders --follow"),
	}
	from.addAddress(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&config.Topics, "topic", nil, "only the topic with this `NAME`, and its groups; repeat for more (default all)")
	flags.BoolVar(&follow, "follow", false, "keep up until stopped by a signal")
	flags.BoolVar(&config.DryRun, "dry-run", false, "read and count, but write nothing")
	flags.StringVar(&config.Name, "source-name", "", "a `NAME` for this source, if another with the same broker names was imported")
	from.addSecurity(cmd)
	cmdutil.CompleteFlag(cmd, "topic", cobra.NoFileCompletions)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		if err := checkFlags(config, follow); err != nil {
			return err
		}
		reach, err := from.config(cmd, env.Timeout)
		if err != nil {
			return err
		}
		config.Source, config.Ferry = source.New(reach), cluster
		defer config.Source.Close()
		return newRun(env, config).run(ctx, follow)
	})
}

func checkFlags(config importer.Config, follow bool) error {
	if follow && config.DryRun {
		return cmdutil.Usagef("give --follow or --dry-run, not both")
	}
	if limits.CheckNamespace(config.Name) != nil {
		return cmdutil.Usagef("--source-name is %s; use up to %d letters, digits and _-|.", fault.Quote(config.Name), limits.NamespaceBytes)
	}
	for _, topic := range config.Topics {
		if strings.HasPrefix(topic, remoting.RetryPrefix) || strings.HasPrefix(topic, remoting.DeadLetterPrefix) {
			return cmdutil.Usagef("--topic is %s, which comes with its group; name a topic that the group reads", fault.Quote(topic))
		}
		if err := limits.CheckTopic(topic); err != nil {
			return cmdutil.Usage(err)
		}
	}
	return nil
}

type run struct {
	env      *cmdutil.Env
	importer *importer.Importer
	dryRun   bool
	bar      *output.Progress
}

func newRun(env *cmdutil.Env, config importer.Config) *run {
	r := &run{env: env, dryRun: config.DryRun}
	config.Progress = func(done, total int64) { r.bar.Set(done, total) }
	r.importer = importer.New(config)
	return r
}

func (r *run) run(ctx context.Context, follow bool) error {
	err := r.pass(ctx)
	if err == nil && follow {
		r.follow(ctx)
		r.env.Note("Copying the rest. A second signal stops at once.")
		ctx = context.WithoutCancel(ctx)
		err = r.pass(ctx)
	}
	var report *importer.Report
	if err == nil {
		report, err = r.importer.Compare(ctx)
	}
	if err != nil {
		return r.stopped(ctx, err)
	}
	return printReport(r.env, report, r.dryRun)
}

func (r *run) pass(ctx context.Context) error {
	r.bar = r.env.Progress("reading", units.FormatNumber)
	defer r.bar.Close()
	return r.importer.Pass(ctx)
}

// follow outlasts any failure, since either cluster may restart during a long migration.
func (r *run) follow(ctx context.Context) {
	const repeatNoteAfter = 30 * time.Second
	r.env.Note("Caught up, with %s. Following; stop with Ctrl-C at the cut-over.", describeCopied(r.importer.Summary().Copied))
	var noted time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(followPause):
		}
		switch err := r.pass(ctx); {
		case ctx.Err() != nil:
		case err != nil && time.Since(noted) > repeatNoteAfter:
			// It is no mere remark, so --json shows it too.
			r.env.Notes.Linef("Behind, and trying again: %v", err)
			_ = r.env.Notes.Flush()
			noted = time.Now()
		case err == nil && !noted.IsZero():
			r.env.Note("Caught up again.")
			noted = time.Time{}
		}
	}
}

// stopped reports a run that did not reach its comparison.
func (r *run) stopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = cmdutil.ErrInterrupted
	}
	if hint := hintFor(err); hint != "" {
		err = fmt.Errorf("%w\n%s", err, hint)
	}
	done := r.importer.Summary()
	if r.dryRun || done.Copied.SizeVT() == 0 && len(done.TopicsCreated)+len(done.GroupsCreated) == 0 {
		return err
	}
	printDone(r.env, done, false, false)
	return errors.Join(err, errors.New("it stopped part of the way; repeat the command to go on"))
}
