package timer

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func pauseCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "pause TOPIC", Short: "Hold a topic's timers and schedules; all else goes on",
		Example:           cmdutil.Examples("ferry timer pause reminders"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		return setPaused(ctx, env, cluster, args[0], true)
	})
}

func resumeCommand(env *cmdutil.Env) *cobra.Command {
	var all, held bool
	cmd := &cobra.Command{
		Use: "resume [TOPIC]", Short: "Let timers fire again, the overdue at once",
		Long: `Resume one topic, or with --all each that is paused. A restore or a recovery holds
every topic that has timers or schedules; --held resumes those, and not the ones that
were paused before. Both are safe to repeat.`,
		Example:           cmdutil.Examples("ferry timer resume reminders", "ferry timer resume --all"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	cmd.Flags().BoolVar(&all, "all", false, "resume every topic that is paused")
	cmd.Flags().BoolVar(&held, "held", false, "resume every topic that a restore or a recovery holds")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		switch {
		case all && held || (all || held) == (len(args) > 0):
			return cmdutil.Usagef("say what to resume: give one of TOPIC, --all and --held")
		case len(args) > 0:
			return setPaused(ctx, env, cluster, args[0], false)
		}
		return resumeEach(ctx, env, cluster, func(topic *apipb.Topic) bool { return topic.TimersHeld || all && topic.TimersPaused })
	})
}

func resumeEach(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, wanted func(*apipb.Topic) bool) error {
	found, missed := false, error(nil)
	for page := (&apipb.Page{}); ; {
		list, err := cluster.ListTopics(ctx, page)
		if err != nil {
			return err
		}
		if len(list.Topics) == 0 {
			break
		}
		for _, topic := range list.Topics {
			missed = cmp.Or(missed, fault.Decode(topic.Fault))
			if page.After = topic.Name; topic.Fault != nil || !wanted(topic) {
				continue
			}
			found = true
			if err := cmp.Or(setPaused(ctx, env, cluster, topic.Name, false), env.Out.Flush()); err != nil {
				return err
			}
		}
	}
	if missed != nil {
		return fmt.Errorf("some topics may still be paused, since %w", missed)
	} else if !found {
		env.Note("No topic was left to resume.")
	}
	return nil
}

func setPaused(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, name string, paused bool) error {
	topic, err := cluster.PauseTimers(ctx, &apipb.PauseRequest{Topic: name, Paused: paused})
	if err == nil {
		verb := map[bool]string{true: "paused", false: "resumed"}[paused]
		env.Report(views.NewTopic(topic), "%s the timers of %s, with %d pending", verb, topic.Name, topic.TimersPending)
	}
	return err
}
