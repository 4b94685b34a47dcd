package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
)

// isolatedVariable tells the program's second run that it made its namespace.
const isolatedVariable = "BENCH_NETWORK_ISOLATED"

// Isolate fetches RocketMQ's jars, and then runs the program again from the top,
// with the same arguments and process id, in a new network namespace that has
// only loopback. It returns nil in that second run. Call it early in main, after
// whatever needs the network. It needs the unshare and ip commands.
func Isolate(ctx context.Context) error {
	if _, err := fetchJars(ctx); err != nil {
		return err
	}
	if os.Getenv(isolatedVariable) != "" {
		return requireIsolation()
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("rocketmq: find this program: %w", err)
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return fmt.Errorf("rocketmq: %w; install util-linux", err)
	}
	ip, err := exec.LookPath("ip")
	if err != nil {
		return fmt.Errorf("rocketmq: %w; install iproute2, or add its folder to PATH", err)
	}

	command := []string{unshare, "--net"}
	if os.Geteuid() != 0 {
		command = append(command, "--map-root-user")
	}
	command = append(command, "sh", "-c", `"$0" link set lo up && exec "$@"`, ip, self)
	command = append(command, os.Args[1:]...)
	err = syscall.Exec(unshare, command, append(os.Environ(), isolatedVariable+"=1"))
	return fmt.Errorf("rocketmq: run %s: %w", unshare, err)
}

// requireIsolation fails unless loopback is the only interface that is up.
func requireIsolation() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return fmt.Errorf("rocketmq: list the network interfaces: %w", err)
	}
	loopbackUp := false
	for _, link := range interfaces {
		if link.Flags&net.FlagUp == 0 {
			continue
		}
		if link.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("rocketmq: it would listen on %s, without authentication; call Isolate before Start", link.Name)
		}
		loopbackUp = true
	}
	if !loopbackUp {
		return errors.New("rocketmq: loopback is down; run: ip link set lo up")
	}
	return nil
}
