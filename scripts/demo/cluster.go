package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// cluster is real processes on loopback ports that the kernel picks, with their
// data in a temporary folder.
type cluster struct {
	ferry, folder string
	nodes         map[string]*exec.Cmd
	addresses     []string
}

var greeting = regexp.MustCompile(`clients (\S+),`)

// add starts a node. The first makes the cluster, and the others join it.
func (c *cluster) add(ctx context.Context, name string) error {
	log, err := os.Create(filepath.Join(c.folder, name+".log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	const anyPort = "127.0.0.1:0"
	node := c.command(ctx, "serve", "--name", name, "--data", filepath.Join(c.folder, name),
		"--listen", anyPort, "--peer-listen", anyPort, "--http-listen", anyPort)
	node.Stderr = log
	stdout, err := node.StdoutPipe()
	if err == nil {
		err = node.Start()
	}
	if err != nil {
		return err
	}
	c.nodes[name] = node
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	found := greeting.FindStringSubmatch(line)
	if found == nil {
		logged, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%s did not start: %s", name, logged)
	}
	if c.addresses = append(c.addresses, found[1]); len(c.addresses) == 1 {
		_, err = c.run(ctx, "cluster", "init")
	} else {
		_, err = c.run(ctx, "cluster", "join", found[1])
	}
	return err
}

// command keeps the user's own FERRY_ variables, which may name a real cluster, out of the demo.
func (c *cluster) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.ferry, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "FERRY_") })
	cmd.Env = append(cmd.Env, "FERRY_SERVER="+strings.Join(c.addresses, ","))
	return cmd
}

// run returns what a command prints.
func (c *cluster) run(ctx context.Context, args ...string) ([]byte, error) {
	printed, err := c.command(ctx, args...).Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		err = fmt.Errorf("ferry %s: %s", strings.Join(args, " "), exit.Stderr)
	}
	return printed, err
}

// show runs a command in front of the user.
func (c *cluster) show(ctx context.Context, args ...string) error {
	printed, err := c.run(ctx, args...)
	fmt.Printf("\n$ ferry %s\n%s", strings.Join(args, " "), printed)
	return err
}

// kill is kill -9.
func (c *cluster) kill(name string) {
	_ = c.nodes[name].Process.Kill()
	_ = c.nodes[name].Wait()
	delete(c.nodes, name)
}

func (c *cluster) close() error {
	for name := range c.nodes {
		c.kill(name)
	}
	return os.RemoveAll(c.folder)
}
