package apply

import (
	"context"
	"math"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ExportCommand returns `ferry export`.
func ExportCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "export", SuggestFor: []string{"dump"}, Short: "Print the settings, topics, groups and schedules as TOML",
		Long: `Print the cluster's settings, topics, groups and schedules as a file for "ferry apply".
It has no messages, timers, progress or users: "ferry backup" saves those.`,
		Example: cmdutil.Examples("ferry export > cluster.toml"),
	}, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		live, err := readCluster(ctx, cluster)
		if err != nil {
			return err
		}
		makePortable(live)
		if live.Ended = true; env.JSON {
			env.Out.JSON(live.Values())
			return nil
		}
		for line := range live.Lines() {
			env.Out.Linef("%s", line)
		}
		if live.Partial {
			env.Note("This is only what your grants let you see, so `ferry apply --prune` will refuse the file.")
		}
		return nil
	})
}

// makePortable leaves out what no file of the cluster's owner would have.
func makePortable(live *snapshot) {
	// Otherwise a group's first dead letter would change the export.
	for _, topic := range live.Tables(clusterfile.Topic) {
		if madeByBroker(topic.Name) && proto.Equal(topic.Topic, defaultsOf(topic.Name)) {
			live.Remove(topic)
		}
		// The file should also fit a cluster whose shards have other ids, or that has only one.
		if _, isQueue := ownerOf(topic.Name); isQueue || topic.Shard != nil {
			topic.Shards, topic.Shard = nil, nil
		}
	}
}

// defaultsOf returns the config of a new topic at the newest feature level.
func defaultsOf(topic string) *apipb.TopicConfig {
	config := limits.DefaultTopicConfig(topic, math.MaxUint32)
	config.Queues = new(limits.QueuesOf(topic, nil))
	return config
}
