//go:build linux

package lab

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

const toolTimeout = time.Minute

// tool runs a system command to its end. It takes no context, because undoing a
// fault must work after the run has been cancelled.
func tool(input string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	out, err := execute(ctx, input, nil, command...)
	return string(out), err
}

// execute returns the standard output, even beside an error.
func execute(ctx context.Context, input string, env []string, command ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var complaint bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.Env, cmd.WaitDelay = strings.NewReader(input), &complaint, append(cmd.Environ(), env...), time.Second
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, bytes.TrimSpace(complaint.Bytes()))
	}
	return out, nil
}
