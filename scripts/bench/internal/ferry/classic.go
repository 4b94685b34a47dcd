package ferry

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/bench/internal/classic"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Classic implements system.ClassicServer.
func (c *Cluster) Classic() system.Cluster { return classicCluster{c} }

type classicCluster struct{ *Cluster }

func (c classicCluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	if _, err := c.admin.CreateTopic(ctx, &apipb.TopicRequest{Name: spec.Name, Config: &apipb.TopicConfig{Queues: new(uint32(classic.Queues))}}); err != nil {
		return nil, fmt.Errorf("create topic %s: %w", spec.Name, err)
	}
	options := remoting.Options{TLS: c.client.TLS, Credentials: remoting.Credentials{AccessKey: c.client.Key, Secret: c.client.Secret}}
	return classic.Open(ctx, classic.Config{NameServer: c.nodes[0].Address, Options: options, Name: spec.Name, CreateGroup: c.createGroup})
}
