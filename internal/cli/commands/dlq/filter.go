package dlq

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// filterFlags say which dead letters a command is about.
type filterFlags struct {
	ids, offsets []string
	rest         apipb.DeadLetterFilter
}

func addFilterFlags(env *cmdutil.Env, cmd *cobra.Command) *filterFlags {
	f, flags := new(filterFlags), cmd.Flags()
	flags.StringArrayVar(&f.ids, "id", nil, "only those with this message `ID`, which several can share; repeat for more")
	flags.StringArrayVar(&f.offsets, "offset", nil, "only the one at offset `N` of the queue; repeat for more")
	env.AddShardFlag(cmd, &f.rest.Shard, "only those on this shard, which --offset needs if there are several")
	flagtype.Text("KEY").OptionalVar(flags, &f.rest.Key, "key", "only those with this key")
	flagtype.Text("TAG").OptionalVar(flags, &f.rest.Tag, "tag", "only those with this tag")
	flagtype.Text("TOPIC").OptionalVar(flags, &f.rest.OriginTopic, "topic", "only those that came from this topic")
	flagtype.Text("TEXT").OptionalVar(flags, &f.rest.Text, "text", "only those with this text in their body")
	flagtype.Time.OptionalVar(flags, &f.rest.FromMs, "from", "only those dead-lettered at this time or later")
	flagtype.Time.OptionalVar(flags, &f.rest.ToMs, "to", "only those dead-lettered at this time or earlier")
	cmdutil.CompleteFlag(cmd, "id", env.CompleteWithin(cmdutil.DeadLetterIDs))
	return f
}

// filter rejects an empty value, which usually comes from an unset shell variable.
func (f *filterFlags) filter() (*apipb.DeadLetterFilter, error) {
	filter := &f.rest
	if slices.Contains(f.ids, "") {
		return nil, cmdutil.Usagef("--id is empty; give one from `ferry dlq list`")
	}
	for _, text := range f.offsets {
		offset, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return nil, cmdutil.Usagef("--offset: %s is not a whole number; give one from `ferry dlq list`", fault.Quote(text))
		}
		filter.Offsets = append(filter.Offsets, offset)
	}
	slices.Sort(filter.Offsets)
	filter.Offsets = slices.Compact(filter.Offsets)
	if err := letters.Check(filter); err != nil {
		return nil, cmdutil.Usagef("%s", err)
	}
	// A sweep takes any number of ids, in batches.
	filter.MessageIds = f.ids
	return filter, nil
}
