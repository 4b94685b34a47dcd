//go:build linux

package packaging

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

const waitTimeout = time.Minute

// service is the part of a compose service that decides what runs.
type service struct {
	Entrypoint, Command []string
	Environment         map[string]string
	Volumes, Ports      []string
	DependsOn           map[string]struct{ Condition string } `yaml:"depends_on"`
	Healthcheck         struct{ Test []string }
}

// engine is a fake Docker. It runs the commands of compose.yaml, with the Dockerfile's variables, as plain
// processes. A volume becomes a temporary folder, and a service that listens gets a loopback address, which
// replaces its name.
type engine struct {
	t *testing.T
	// ctx kills a process that hangs.
	ctx      context.Context
	services map[string]service
	image    service
	folder   string
	hosts    map[string]string
	// ports replaces the containers' ports with free ones.
	ports   map[string]string
	running map[string]*exec.Cmd
}

func newEngine(t *testing.T) *engine {
	ctx, cancel := context.WithTimeout(context.Background(), 5*waitTimeout)
	t.Cleanup(cancel)
	e := &engine{t: t, ctx: ctx, folder: t.TempDir(), hosts: map[string]string{}, ports: map[string]string{}, running: map[string]*exec.Cmd{}}
	var file struct{ Services map[string]service }
	e.must(yaml.Unmarshal(e.read("../compose.yaml"), &file))
	e.services, e.image.Environment = file.Services, map[string]string{}
	for line := range strings.Lines(string(e.read("../Dockerfile"))) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "ENV":
			name, value, _ := strings.Cut(rest, "=")
			e.image.Environment[name] = value
		case "ENTRYPOINT":
			e.must(yaml.Unmarshal([]byte(rest), &e.image.Entrypoint))
		case "EXPOSE":
			for _, port := range strings.Fields(rest) {
				e.ports[port] = e.freePort()
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.services)) {
		if len(e.services[name].Ports) > 0 {
			e.hosts[name] = fmt.Sprint("127.0.0.", 11+len(e.hosts))
		}
	}
	t.Cleanup(func() {
		if e.down(); t.Failed() {
			t.Log(e.logs())
		}
	})
	return e
}

func (e *engine) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e *engine) read(path string) []byte {
	content, err := os.ReadFile(path)
	e.must(err)
	return content
}

// freePort picks a port below the ephemeral range.
func (e *engine) freePort() string {
	for range 100 {
		port := strconv.Itoa(20000 + rand.IntN(10000))
		if listener, err := net.Listen("tcp", "127.0.0.11:"+port); err == nil {
			if e.must(listener.Close()); !slices.Contains(slices.Collect(maps.Values(e.ports)), port) {
				return port
			}
		}
	}
	e.t.Fatal("no free port")
	return ""
}

func (e *engine) volume(name string) string { return filepath.Join(e.folder, name) }

// published returns the address that a published host port maps to.
func (e *engine) published(address string) string {
	for name, s := range e.services {
		for _, mapping := range s.Ports {
			if inner, found := strings.CutPrefix(mapping, address+":"); found {
				return net.JoinHostPort(e.hosts[name], e.ports[inner])
			}
		}
	}
	e.t.Fatalf("no service is published at %s", address)
	return ""
}

var (
	absolutePath = regexp.MustCompile(`(^|[\s=])/\S*`)
	portSuffix   = regexp.MustCompile(`:\d+`)
)

// translate rewrites a service's hosts, ports and paths for this machine. It fails on a port that is not
// exposed, and on a path outside the service's volumes.
func (e *engine) translate(name, text string) string {
	for host, address := range e.hosts {
		text = strings.ReplaceAll(text, host, address)
	}
	text = portSuffix.ReplaceAllStringFunc(text, func(port string) string {
		if e.ports[port[1:]] == "" {
			e.t.Fatalf("%s uses port %s, which the image does not expose", name, port)
		}
		return ":" + e.ports[port[1:]]
	})
	own, listens := e.hosts[name]
	if !listens {
		own = "127.0.0.1"
	}
	return absolutePath.ReplaceAllStringFunc(strings.ReplaceAll(text, "0.0.0.0", own), func(path string) string {
		for _, mount := range e.services[name].Volumes {
			if parts := strings.Split(mount, ":"); strings.HasPrefix(path[strings.Index(path, "/"):], parts[1]) {
				e.must(os.MkdirAll(e.volume(parts[0]), 0o700))
				return strings.Replace(path, parts[1], e.volume(parts[0]), 1)
			}
		}
		e.t.Fatalf("%s uses %s, which is in none of its volumes", name, path)
		return ""
	})
}

func (e *engine) process(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(e.ctx, args[0], args[1:]...)
	cmd.Dir, cmd.WaitDelay = e.folder, time.Second
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	return cmd
}

// inside makes a process as a service's container would run it.
func (e *engine) inside(name string, args ...string) *exec.Cmd {
	args = slices.Clone(args)
	for i := range args {
		args[i] = e.translate(name, args[i])
	}
	cmd := e.process(args...)
	for _, variables := range []map[string]string{e.image.Environment, e.services[name].Environment} {
		for variable, value := range variables {
			if variable == "FERRY_CLASSIC_ADDRESS" || variable == "FERRY_HTTP_ADVERTISE" {
				value = e.published(value)
			} else {
				value = e.translate(name, value)
			}
			cmd.Env = append(cmd.Env, variable+"="+value)
		}
	}
	return cmd
}

func (e *engine) run(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	printed, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", cmd.Args, err, &stderr)
	}
	return string(printed), err
}

// exec is `docker compose exec`, and must succeed.
func (e *engine) exec(name string, args ...string) string {
	e.t.Helper()
	printed, err := e.run(e.inside(name, args...))
	e.must(err)
	return printed
}

// up is `docker compose up --wait`. It starts every service that is not running, once its conditions are met,
// and waits for each to exit or be healthy.
func (e *engine) up() error {
	failures := e.start()
	for name := range e.running {
		e.awaitHealth(name)
	}
	return failures
}

// start is up with no wait for health.
func (e *engine) start() error {
	ended := map[string]bool{}
	var start func(name string) error
	start = func(name string) error {
		s := e.services[name]
		if ended[name] || e.running[name] != nil {
			return nil
		}
		for other := range s.DependsOn {
			e.must(start(other))
		}
		for other, dependency := range s.DependsOn {
			if dependency.Condition != "service_completed_successfully" || !ended[other] {
				e.t.Fatalf("%s waits for %s to be %s, which it cannot", name, other, dependency.Condition)
			}
		}
		if s.Entrypoint == nil {
			s.Entrypoint = e.image.Entrypoint
		}
		log, err := os.OpenFile(filepath.Join(e.folder, name+".log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		e.must(err)
		defer func() { e.must(log.Close()) }()
		cmd := e.inside(name, slices.Concat(s.Entrypoint, s.Command)...)
		if cmd.Stdout, cmd.Stderr = log, log; len(s.Ports) > 0 {
			e.must(cmd.Start())
			e.running[name] = cmd
		} else if err = cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w: %s", name, err, e.read(log.Name()))
		} else {
			ended[name] = true
		}
		return nil
	}
	var failures error
	for name := range e.services {
		failures = errors.Join(failures, start(name))
	}
	return failures
}

func (e *engine) mustUp() {
	e.t.Helper()
	e.must(e.up())
}

func (e *engine) awaitHealth(name string) {
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(50 * time.Millisecond) {
		_, err := e.run(e.inside(name, e.services[name].Healthcheck.Test[1:]...))
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("%s is not healthy: %v", name, err)
		}
	}
}

// down stops the services, which must end cleanly, and keeps the volumes.
func (e *engine) down() {
	for _, cmd := range e.running {
		_ = cmd.Process.Signal(syscall.SIGTERM)
	}
	for name, cmd := range e.running {
		if err := cmd.Wait(); err != nil {
			e.t.Errorf("%s ended with %v", name, err)
		}
	}
	clear(e.running)
}

func (e *engine) logs() (all string) {
	names, _ := filepath.Glob(filepath.Join(e.folder, "*.log"))
	for _, name := range names {
		all += fmt.Sprintf("=== %s\n%s", filepath.Base(name), e.read(name))
	}
	return all
}
