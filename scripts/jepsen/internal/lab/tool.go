//go:build linux

package lab

import (
	"context"
	"os/exec"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const toolTimeout = time.Minute

// runTool runs a system command. It takes no context, because healing a fault must work after the run has been
// cancelled.
func runTool(input string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := launch.Output(cmd)
	return string(out), err
}
