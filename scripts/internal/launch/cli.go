package launch

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/security/certs"
)

// CLI runs the ferry command.
type CLI struct {
	Binary  string
	Servers []string
	// Certs, if set, is a node's certificate, which has every right.
	Certs certs.Files
	// Env is added to the environment. No FERRY_ variable is inherited.
	Env []string
	// Dir is the working directory, if not this program's.
	Dir string
}

// environment drops the user's FERRY_ variables, which may name a real cluster.
func environment(extra []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "FERRY_") })
	return append(inherited, extra...)
}

// Command returns the command, not yet started.
func (c CLI) Command(ctx context.Context, args ...string) *exec.Cmd {
	env := []string{"FERRY_SERVER=" + strings.Join(c.Servers, ",")}
	if c.Certs.Cert != "" {
		env = append(env, "FERRY_CA="+c.Certs.CA, "FERRY_TLS_CERT="+c.Certs.Cert, "FERRY_TLS_KEY="+c.Certs.Key)
	}
	cmd := exec.CommandContext(ctx, c.Binary, args...)
	cmd.Env, cmd.Dir = environment(append(env, c.Env...)), c.Dir
	return cmd
}

// Run runs the command, and returns what Output does.
func (c CLI) Run(ctx context.Context, args ...string) ([]byte, error) {
	return Output(c.Command(ctx, args...))
}

// Output runs cmd and returns its standard output, even beside an error. The error quotes its standard error.
func Output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, err
}

// Form runs `cluster init` on the first server, and joins the others to it. They may still be starting.
func (c CLI) Form(ctx context.Context, initFlags ...string) error {
	steps := [][]string{append([]string{"cluster", "init"}, initFlags...)}
	for _, address := range c.Servers[1:] {
		steps = append(steps, []string{"cluster", "join", address})
	}
	c.Servers = c.Servers[:1]
	for _, step := range steps {
		if _, err := c.Run(ctx, append(step, "--wait", "1m")...); err != nil {
			return err
		}
	}
	return nil
}

// CertFiles names the files that `ferry cert init DIR --host HOST` writes for a host.
func CertFiles(dir, host string) certs.Files {
	stem := filepath.Join(dir, host)
	return certs.Files{CA: filepath.Join(dir, "ca.pem"), Cert: stem + ".pem", Key: stem + "-key.pem"}
}

// LoopbackCerts makes an authority in dir, and one certificate for all nodes on 127.0.0.1.
func LoopbackCerts(ctx context.Context, binary, dir string) (certs.Files, error) {
	const host = "127.0.0.1"
	_, err := CLI{Binary: binary}.Run(ctx, "cert", "init", dir, "--host", host)
	return CertFiles(dir, host), err
}
