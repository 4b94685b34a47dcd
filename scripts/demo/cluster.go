package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

// cluster is real processes on loopback, with their data in a temporary folder.
type cluster struct {
	launch.CLI
	folder    string
	nodes     map[string]*launch.Node
	processes launch.Group
}

func (c *cluster) start(ctx context.Context, names ...string) (err error) {
	var nodes []*launch.Node
	for _, name := range names {
		if c.nodes[name], err = launch.NewNode(c.Binary, c.folder, name); err != nil {
			return err
		}
		nodes = append(nodes, c.nodes[name])
	}
	c.Servers = launch.Addresses(nodes)
	c.processes, err = launch.StartCluster(ctx, nodes)
	return err
}

// show runs a command, and prints it with its output.
func (c *cluster) show(ctx context.Context, args ...string) error {
	printed, err := c.Run(ctx, args...)
	fmt.Printf("\n$ ferry %s\n%s", strings.Join(args, " "), printed)
	return err
}

func (c *cluster) close() error {
	c.processes.Kill()
	return os.RemoveAll(c.folder)
}
