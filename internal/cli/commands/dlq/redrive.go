package dlq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func addIDsFlag(env *cmdutil.Env, cmd *cobra.Command, ids *[]string) {
	cmd.Flags().StringArrayVar(ids, "id", nil, "only the dead letter with this message `ID`; repeat for more (default all)")
	cmdutil.CompleteFlag(cmd, "id", env.CompleteWithin(cmdutil.DeadLetterIDs))
}

// newSweep rejects an empty id, which usually comes from an unset shell variable.
func newSweep(env *cmdutil.Env, cluster *adminclient.Client, group string, ids []string) (*sweep, error) {
	if slices.Contains(ids, "") {
		return nil, cmdutil.Usagef("--id is empty; give one from `ferry dlq list`")
	}
	return &sweep{retries: cluster.Retries, group: group, ids: ids, outageTimeout: env.Timeout}, nil
}

// runSweep runs a sweep with a progress bar, whose total is the number of ids or the length of the
// queue.
func runSweep(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, s *sweep, label string) error {
	bar, total, haveTotal := env.Progress(label, units.FormatNumber), int64(len(s.ids)), len(s.ids) > 0
	defer bar.Close()
	s.progress = func(taken int64) {
		if !haveTotal {
			// The total is only cosmetic, so do not wait long for it.
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if group, err := cluster.DescribeGroup(ctx, &apipb.Name{Name: s.group}); err == nil {
				total = taken + int64(group.DeadLetters)
			}
			haveTotal = true
		}
		bar.Set(taken, total)
	}
	return s.run(ctx)
}

type redriveView struct {
	Group           string   `json:"group"`
	Redriven        int64    `json:"redriven"`
	AlreadyRedriven int64    `json:"already_redriven"`
	Missing         int      `json:"missing"`
	Stranded        int      `json:"stranded"`
	MissingIDs      []string `json:"missing_ids"`
	StrandedIDs     []string `json:"stranded_ids"`
	Retries         int64    `json:"retries"`
	Complete        bool     `json:"complete"`
}

func redriveCommand(env *cmdutil.Env) *cobra.Command {
	var (
		ids  []string
		rate int64
	)
	cmd := &cobra.Command{
		Use: "redrive GROUP", Short: "Return dead letters to their topics, for this group alone",
		Long: `Take dead letters out of the queue, oldest first, and deliver them again to GROUP and to
no other group. In a broadcast group each goes only to the client that failed it. It is
safe to repeat. Exit 1 if an --id is missing from the queue, or if a dead letter is
stranded there: its topic or its client is gone, or the group now reads only lite topics.`,
		Example:           cmdutil.Examples("ferry dlq redrive billing --rate 100", `ferry dlq redrive billing --id "$id"`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	flagtype.Number[int64](0, math.MaxInt32).Var(cmd.Flags(), &rate, "rate", "", "at most this many messages a second (default no limit)")
	addIDsFlag(env, cmd, &ids)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		s, err := newSweep(env, cluster, args[0], ids)
		if err != nil {
			return err
		}
		s.call, s.rate = cluster.RedriveDeadLetters, rate
		if err = runSweep(ctx, env, cluster, s, "redriving"); !s.started {
			return err
		}
		env.Report(redriveView{
			Group: s.group, Redriven: s.taken, AlreadyRedriven: s.alreadyRedriven, Missing: len(s.missing), Stranded: len(s.stranded),
			MissingIDs: views.OrEmpty(s.missing), StrandedIDs: views.OrEmpty(s.stranded), Retries: s.resent, Complete: err == nil,
		}, "redrove %s to group %s; %d already redriven, %d missing, %d stranded",
			units.Count(s.taken, "message"), s.group, s.alreadyRedriven, len(s.missing), len(s.stranded))
		return reportLeftovers(env, s, err)
	})
}

type purgeView struct {
	Group           string   `json:"group"`
	Purged          int64    `json:"purged"`
	AlreadyRedriven int64    `json:"already_redriven"`
	Missing         int      `json:"missing"`
	MissingIDs      []string `json:"missing_ids"`
	Retries         int64    `json:"retries"`
	Complete        bool     `json:"complete"`
}

func purgeCommand(env *cmdutil.Env) *cobra.Command {
	var (
		ids       []string
		confirmed bool
	)
	cmd := &cobra.Command{
		Use: "purge GROUP", Short: "Delete dead letters",
		Long:              "Delete a group's dead letters, or those with --id. Exit 1 if an --id is not in the queue.",
		Example:           cmdutil.Examples("ferry dlq purge billing --yes", `ferry dlq purge billing --id "$id" --yes`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	cmdutil.AddYesFlag(cmd, &confirmed)
	addIDsFlag(env, cmd, &ids)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if !confirmed {
			return cmdutil.Usagef("this deletes dead letters of the group %s, for good; add --yes to go ahead", fault.Quote(args[0]))
		}
		s, err := newSweep(env, cluster, args[0], ids)
		if err != nil {
			return err
		}
		s.call = cluster.PurgeDeadLetters
		if err = runSweep(ctx, env, cluster, s, "purging"); !s.started {
			return err
		}
		env.Report(purgeView{
			Group: s.group, Purged: s.taken, AlreadyRedriven: s.alreadyRedriven, Missing: len(s.missing), MissingIDs: views.OrEmpty(s.missing),
			Retries: s.resent, Complete: err == nil,
		}, "purged %s of group %s; %d already redriven, %d missing", units.Count(s.taken, "dead letter"), s.group, s.alreadyRedriven, len(s.missing))
		return reportLeftovers(env, s, err)
	})
}

// reportLeftovers prints the missing and stranded ids, and returns an error if there are any or
// the sweep failed.
func reportLeftovers(env *cmdutil.Env, s *sweep, err error) error {
	if !env.JSON {
		for _, id := range s.missing {
			env.Out.Linef("missing   %s", id)
		}
		for _, id := range s.stranded {
			env.Out.Linef("stranded  %s", id)
		}
	}
	if s.resent > 0 {
		env.Note("Some pages were sent again. What a lost answer took is done, but is not in the first count.")
	}
	if err != nil {
		err = fmt.Errorf("%w\nIt stopped part of the way. Repeat the command to go on", err)
	}
	if len(s.missing) > 0 {
		err = errors.Join(err, fmt.Errorf("the queue has no dead letter for %s, such as %s; see what it holds with `ferry dlq list`",
			units.Count(len(s.missing), "id"), fault.Quote(s.missing[0])))
	}
	if len(s.stranded) > 0 {
		err = errors.Join(err, fmt.Errorf("%s stayed in the queue, since the topic to return to no longer exists, or the group now reads only its lite topics, "+
			"or it is a broadcast group and the client that failed has left, or a client sent it straight to the queue; "+
			"read with `ferry dlq list`, and delete with `ferry dlq purge`", units.Count(len(s.stranded), "dead letter")))
	}
	return err
}
