package dlq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func newSweep(env *cmdutil.Env, cluster *adminclient.Client, group string, chosen *filterFlags) (*sweep, error) {
	filter, err := chosen.filter()
	return &sweep{
		call: func(ctx context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
			return letters.Sweep(ctx, cluster, request)
		},
		retries: cluster.Retries, group: group, filter: filter, outageTimeout: env.Timeout,
	}, err
}

// runSweep runs a sweep with a progress bar, whose total is the number of ids or offsets, or the length
// of the queue. Any other filter leaves it unknown.
func runSweep(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, s *sweep, label string) error {
	bar := env.Progress(label, units.FormatNumber)
	total, haveTotal := int64(max(len(s.filter.MessageIds), len(s.filter.Offsets))), !letters.IsEmpty(s.filter)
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
	err := s.run(ctx)
	if err != nil {
		s.missingOffsets = nil // The sweep may not have reached them.
	}
	return err
}

type redriveView struct {
	Group           string   `json:"group"`
	Redriven        int64    `json:"redriven"`
	AlreadyRedriven int64    `json:"already_redriven"`
	Missing         int      `json:"missing"`
	Stranded        int      `json:"stranded"`
	MissingIDs      []string `json:"missing_ids"`
	MissingOffsets  []uint64 `json:"missing_offsets,omitempty"`
	StrandedIDs     []string `json:"stranded_ids"`
	Retries         int64    `json:"retries"`
	Complete        bool     `json:"complete"`
}

func redriveCommand(env *cmdutil.Env) *cobra.Command {
	var rate int64
	cmd := &cobra.Command{
		Use: "redrive GROUP", Short: "Return dead letters to their topics, for this group alone",
		Long: `Take dead letters out of the queue, oldest first, and deliver them again to GROUP and to
no other group: all of them, or those that match every flag. In a broadcast group each goes
only to the client that failed it. It is safe to repeat. Exit 1 if an --id or an --offset is
missing from the queue, or if a dead letter is stranded there: its topic or its client is
gone, or the group now reads only lite topics.`,
		Example:           cmdutil.Examples("ferry dlq redrive billing --rate 100", `ferry dlq redrive billing --id "$id"`),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	flagtype.Number[int64](0, math.MaxInt32).Var(cmd.Flags(), &rate, "rate", "", "at most this many messages a second (default no limit)")
	chosen := addFilterFlags(env, cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		s, err := newSweep(env, cluster, args[0], chosen)
		if err != nil {
			return err
		}
		s.rate = rate
		if err = runSweep(ctx, env, cluster, s, "redriving"); !s.started {
			return err
		}
		env.Report(redriveView{
			Group: s.group, Redriven: s.taken, AlreadyRedriven: s.alreadyRedriven, Missing: s.missingCount(), Stranded: len(s.stranded),
			MissingIDs: views.OrEmpty(s.missing), MissingOffsets: s.missingOffsets, StrandedIDs: views.OrEmpty(s.stranded), Retries: s.resent, Complete: err == nil,
		}, "redrove %s to group %s; %d already redriven, %d missing, %d stranded",
			units.Count(s.taken, "message"), s.group, s.alreadyRedriven, s.missingCount(), len(s.stranded))
		return reportLeftovers(env, s, err)
	})
}

type purgeView struct {
	Group           string   `json:"group"`
	Purged          int64    `json:"purged"`
	AlreadyRedriven int64    `json:"already_redriven"`
	Missing         int      `json:"missing"`
	MissingIDs      []string `json:"missing_ids"`
	MissingOffsets  []uint64 `json:"missing_offsets,omitempty"`
	Retries         int64    `json:"retries"`
	Complete        bool     `json:"complete"`
}

func purgeCommand(env *cmdutil.Env) *cobra.Command {
	var confirmed bool
	cmd := &cobra.Command{
		Use: "purge GROUP", Short: "Delete dead letters",
		Long: `Delete a group's dead letters, or those that match every flag. The same flags of dlq list
show which. Exit 1 if an --id or an --offset is not in the queue.`,
		Example:           cmdutil.Examples("ferry dlq purge billing --yes", "ferry dlq purge billing --offset 42 --yes"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	cmdutil.AddYesFlag(cmd, &confirmed)
	chosen := addFilterFlags(env, cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if !confirmed {
			return cmdutil.Usagef("this deletes dead letters of the group %s, for good; add --yes to go ahead", fault.Quote(args[0]))
		}
		s, err := newSweep(env, cluster, args[0], chosen)
		if err != nil {
			return err
		}
		s.purge = true
		if err = runSweep(ctx, env, cluster, s, "purging"); !s.started {
			return err
		}
		env.Report(purgeView{
			Group: s.group, Purged: s.taken, AlreadyRedriven: s.alreadyRedriven, Missing: s.missingCount(), MissingIDs: views.OrEmpty(s.missing), MissingOffsets: s.missingOffsets,
			Retries: s.resent, Complete: err == nil,
		}, "purged %s of group %s; %d already redriven, %d missing", units.Count(s.taken, "dead letter"), s.group, s.alreadyRedriven, s.missingCount())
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
		for _, offset := range s.missingOffsets {
			env.Out.Linef("missing   offset %d", offset)
		}
		for _, id := range s.stranded {
			env.Out.Linef("stranded  %s", id)
		}
	}
	if err == nil && !letters.HasOnlyIDs(s.filter) && s.taken+s.resent == 0 && len(s.stranded)+s.missingCount() == 0 {
		env.Note("No dead letter matches.")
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
	if len(s.missingOffsets) > 0 {
		err = errors.Join(err, fmt.Errorf("the queue has no such dead letter at %s, such as %d; it may have been redriven or deleted since it was listed",
			units.Count(len(s.missingOffsets), "offset"), s.missingOffsets[0]))
	}
	if len(s.stranded) > 0 {
		err = errors.Join(err, fmt.Errorf("%s stayed in the queue, since the topic to return to no longer exists, or the group now reads only its lite topics, "+
			"or it is a broadcast group and the client that failed has left, or a client sent it straight to the queue; "+
			"read with `ferry dlq list`, and delete with `ferry dlq purge`", units.Count(len(s.stranded), "dead letter")))
	}
	return err
}
