// Package message implements `ferry message`.
package message

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/lookup"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry message`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("message", "Browse a topic, find out what became of a message, or skip a stuck one",
		listCommand(env), getCommand(env), findCommand(env), skipCommand(env))
}

var errNoID = cmdutil.Usagef("ID is empty; give the id that the send printed")

func getCommand(env *cmdutil.Env) *cobra.Command {
	var (
		topic string
		limit int
	)
	cmd := &cobra.Command{
		Use: "get ID", Short: "Show a message, what became of it in each group, and why it waits",
		Long:    "Show the message with this id, its state in each group that reads its topic, and the attempts that\nfailed there. Looking changes nothing. Exit 1 if Ferry knows of no such message.",
		Example: cmdutil.Examples(`ferry message get "$id"`, `ferry message get "$id" --topic orders --json`),
	}
	env.AddTopicFlag(cmd, &topic, "look only in this topic")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if args[0] == "" {
			return errNoID
		}
		shown := 0
		for message, err := range lookup.ByID(ctx, cluster, args[0], topic) {
			if err != nil {
				return err
			} else if shown == limit && limit > 0 {
				env.Note("More messages have this id; raise --limit to see them.")
				return nil
			}
			if shown++; env.JSON {
				env.Out.JSON(message.View())
				continue
			} else if shown > 1 {
				env.Out.Linef("")
			}
			describe(env.Out, message.View())
		}
		if shown > 1 {
			env.Note("Clients gave this id to %d messages.", shown)
		}
		return nil
	})
}

func findCommand(env *cmdutil.Env) *cobra.Command {
	var (
		key   string
		limit int
	)
	cmd := &cobra.Command{
		Use: "find [TOPIC]", Short: "List the messages with a key, and what became of them",
		Long:              "List the messages that have --key, newest first: those of a topic and its dead letters, or those\nof every topic. Looking changes nothing.",
		Example:           cmdutil.Examples("ferry message find orders --key order-42", "ferry message find --key order-42"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	flagtype.MessageKey.Var(cmd.Flags(), &key, "key", "", "a key that they were sent with (required)")
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if key == "" {
			return cmdutil.Usagef("--key is required; to look by id, use `ferry message get`")
		}
		request := &apipb.FindRequest{Key: key, Limit: uint32(min(limit, limits.Batch))}
		if len(args) > 0 {
			if request.Topic = args[0]; strings.TrimSpace(args[0]) == "" {
				return cmdutil.Usagef("TOPIC is empty; leave it out to search every topic")
			}
		}
		page, err := lookup.Search(ctx, cluster, request)
		if err != nil {
			return err
		}
		return env.List(limit, cmdutil.Lister{
			Header: views.FoundHeader,
			Empty:  fmt.Sprintf("No message in %s has that key. %s.", lookup.Scope(request.Topic), page.WhatIsForgotten()),
			Next: cmdutil.PagedByToken(func(token string, atMost uint32) (_ []cmdutil.Row, _ string, err error) {
				if token != "" {
					request.Page, request.Limit = token, atMost
					page, err = lookup.Search(ctx, cluster, request)
				}
				return cmdutil.RowsOf(page.Messages, lookup.Copies.View), page.Next, err
			}),
		})
	})
}
