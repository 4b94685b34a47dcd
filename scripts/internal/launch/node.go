package launch

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/internal/security/certs"
)

// Node is one `ferry serve`. Its fields may change between starts. One goroutine at a time may use it.
type Node struct {
	// Process is the latest start, and nil before the first.
	*Process

	Binary, Name, Data, LogPath       string
	Address, PeerAddress, HTTPAddress string
	// Certs, if set, secures the node.
	Certs certs.Files
	// Dev runs `ferry dev`, which picks its own names and peer addresses.
	Dev   bool
	Flags []string
	// Env is added to the environment. No FERRY_ variable is inherited.
	Env []string
	// Wrapper is a command that execs its arguments, such as nsenter.
	Wrapper []string
}

// NewNode describes a node on free loopback ports, with its data and its log under dir.
func NewNode(binary, dir, name string) (*Node, error) {
	addresses, err := FreeAddresses(3)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(dir, name)
	return &Node{
		Binary: binary, Name: name, Data: data, LogPath: data + ".log",
		Address: addresses[0], PeerAddress: addresses[1], HTTPAddress: addresses[2],
	}, nil
}

// Start starts the process, and does not wait for it to listen.
func (n *Node) Start() error {
	command := slices.Concat(n.Wrapper, []string{n.Binary}, n.args())
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = environment(n.Env)
	process, err := Start(cmd, n.LogPath)
	if err != nil {
		return fmt.Errorf("start %s: %w", n.Name, err)
	}
	n.Process = process
	return nil
}

func (n *Node) args() []string {
	args := []string{"serve", "--name", n.Name, "--peer-listen", n.PeerAddress}
	if n.Dev {
		args = []string{"dev"}
	}
	args = append(args, "--data", n.Data, "--listen", n.Address, "--http-listen", n.HTTPAddress)
	if n.Certs.Cert != "" {
		args = append(args, "--tls-cert", n.Certs.Cert, "--tls-key", n.Certs.Key, "--peer-ca", n.Certs.CA)
	}
	return append(args, n.Flags...)
}

// Addresses returns the client addresses of nodes.
func Addresses(nodes []*Node) []string {
	addresses := make([]string, len(nodes))
	for i, n := range nodes {
		addresses[i] = n.Address
	}
	return addresses
}

// StartCluster starts nodes, and forms a cluster that the first one leads. If that fails,
// or a node exits meanwhile, it kills them all.
func StartCluster(ctx context.Context, nodes []*Node, initFlags ...string) (group Group, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, n := range nodes {
		if err := n.Start(); err != nil {
			group.Kill()
			return nil, err
		}
		group = append(group, n.Process)
		go func(exited <-chan struct{}) {
			select {
			case <-exited:
				cancel()
			case <-ctx.Done():
			}
		}(n.Done())
	}
	cli := CLI{Binary: nodes[0].Binary, Certs: nodes[0].Certs, Servers: Addresses(nodes)}
	if err := cli.Form(ctx, initFlags...); err != nil {
		defer group.Kill()
		return nil, group.Explain(err)
	}
	return group, nil
}
