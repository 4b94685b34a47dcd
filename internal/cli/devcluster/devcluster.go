// Package devcluster runs a whole cluster in one process, from one folder:
//
//	dev.json    the ports that were picked
//	node1/ ...  each node's own data folder
//
// An interrupted start is finished by the next start. A Cluster is not safe for concurrent use.
package devcluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/server"
	"github.com/ferrymq/ferry/internal/units"
)

// Config describes a cluster.
type Config struct {
	Dir string
	// Nodes is the cluster's size. Zero means the size that the folder has, or 1 for a new folder.
	Nodes int
	// Shards is the least number of shards.
	Shards int
	// Listen and HTTPListen are the first node's. The others share their hosts.
	Listen, HTTPListen string
	// MemoryBytes is shared evenly among the nodes.
	MemoryBytes int64
	Version     string
	Logger      hclog.Logger
}

// A Member is one running node.
type Member struct {
	Name string
	*server.Node
}

// A Cluster is a set of nodes that run in this process.
type Cluster struct {
	Members []Member
}

// Start starts the nodes, and returns once the cluster serves requests.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	ports, err := planFor(config)
	if err != nil {
		return nil, err
	}
	cluster := new(Cluster)
	for i := range ports.Nodes {
		settings := nodeConfig(config, i, ports.Nodes[i])
		settings.Tuning.MemoryBytes = config.MemoryBytes / int64(len(ports.Nodes))
		started, err := server.Start(settings)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("cannot start %s: %w", settings.Name, err), cluster.Close())
		}
		cluster.Members = append(cluster.Members, Member{settings.Name, started})
	}
	if err := cluster.bootstrap(ctx, config.Shards); err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return cluster, nil
}

// Close stops every node.
func (c *Cluster) Close() error {
	failures := make([]error, len(c.Members))
	var closing sync.WaitGroup
	for i, member := range c.Members {
		closing.Go(func() { failures[i] = member.Close() })
	}
	closing.Wait()
	return errors.Join(failures...)
}

func planFor(config Config) (*portPlan, error) {
	ports, err := loadPlan(config.Dir)
	if err != nil {
		return nil, err
	}
	if ports != nil {
		if have := len(ports.Nodes); config.Nodes != 0 && config.Nodes != have {
			return nil, fmt.Errorf("%s holds a %d-node cluster, not a %d-node one; pass --nodes %d, or choose another --data",
				config.Dir, have, config.Nodes, have)
		}
		return ports, nil
	}
	if ports, err = newPlan(config); err != nil {
		return nil, err
	}
	if err := ports.save(config.Dir); err != nil {
		return nil, fmt.Errorf("cannot set up the data folder %s: %w", config.Dir, err)
	}
	return ports, nil
}

func nodeConfig(config Config, index int, ports nodePorts) server.Config {
	name := fmt.Sprintf("node%d", index+1)
	settings := server.Config{
		Dir: filepath.Join(config.Dir, name), Name: name,
		Listen: config.Listen, HTTPListen: config.HTTPListen, PeerListen: onHost(loopback, ports.Peer),
		Version: config.Version, Logger: config.Logger.Named(name),
	}
	if index > 0 {
		settings.Listen = onHost(units.Host(config.Listen), ports.Client)
		if config.HTTPListen != "" {
			settings.HTTPListen = onHost(units.Host(config.HTTPListen), ports.HTTP)
		}
	}
	return settings
}
