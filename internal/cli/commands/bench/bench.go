// Package bench implements `ferry bench`. The load generators are in package workload.
package bench

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/workload"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/units"
)

const (
	defaultDuration = 10 * time.Second
	// These bound the load generator's own memory.
	maxBytesInFlight    = 1 << 30
	maxMessagesInFlight = 1_000_000
)

// Command returns `ferry bench`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("bench", "Measure a cluster", sendCommand(env), consumeCommand(env), timersCommand(env))
}

func addViaFlag(cmd *cobra.Command, via *string) {
	cmdutil.ChoiceFlag(cmd, via, "via", "leader", "send to the leader if it can be reached, or to the server as given", "leader", "server")
}

// targetServers returns the servers to load, in order of preference.
func targetServers(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, via string) ([]string, error) {
	if via != "leader" {
		return env.Servers, nil
	}
	leader, err := workload.LeaderAddress(ctx, cluster, env.Dial)
	switch {
	case err != nil:
		return nil, err
	case leader == "":
		env.Note("The leader cannot be reached from here, so sends go through %s.", cluster.Address())
	case leader != env.Servers[0]:
		return append([]string{leader}, env.Servers...), nil
	}
	return env.Servers, nil
}

func checkLoad(bodySize, batch, inFlight int64) error {
	const envelope = 64 // a message's id, time and framing
	switch requestBytes := (bodySize + envelope) * batch; {
	case bodySize < 1 || bodySize > limits.BodyBytes:
		return cmdutil.Usagef("--size is %d bytes; a body is from 1 to %d", bodySize, limits.BodyBytes)
	case requestBytes > limits.RequestBytes:
		return cmdutil.Usagef("a request would have %d bytes, and the limit is %d; lower --size or --batch", requestBytes, limits.RequestBytes)
	case bodySize*batch*inFlight > maxBytesInFlight || batch*inFlight > maxMessagesInFlight:
		return cmdutil.Usagef("%d messages of %s would be in flight, and the limits are %d and %s in all; lower --in-flight",
			batch*inFlight, units.FormatSize(uint64(bodySize)), maxMessagesInFlight, units.FormatSize(maxBytesInFlight))
	}
	return nil
}
