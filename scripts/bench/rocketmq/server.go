package rocketmq

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
)

// server is one JVM, which can be killed and started again on the same files.
type server struct {
	name       string
	role       string // picks the log configuration in the jars
	address    string
	home       string
	jars       string
	heap       string
	mainClass  string
	configFlag string
	config     string

	mu      sync.Mutex
	process *os.Process   // nil before start and after kill
	exited  chan struct{} // closed once process has been reaped
}

func (s *server) start() error {
	if err := s.writeFiles(); err != nil {
		return fmt.Errorf("rocketmq: prepare %s: %w", s.name, err)
	}
	output, err := os.OpenFile(s.path("output.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return fmt.Errorf("rocketmq: prepare %s: %w", s.name, err)
	}
	defer func() { _ = output.Close() }()

	cmd := exec.Command("java", s.arguments()...)
	cmd.Dir = s.home
	cmd.Env = append(os.Environ(), "HOME="+s.home, "ROCKETMQ_HOME="+s.home, "NAMESRV_ADDR="+nameServerAddress)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig follows the thread that forked, so that must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // any exit that kill did not cause is a crash
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("rocketmq: start %s: %w; install JDK 17 or later", s.name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process, s.exited = cmd.Process, exited
	return nil
}

func (s *server) writeFiles() error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.path("tmp"), 0o755); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(s.path("config"), []byte(s.config), 0o644),
		os.WriteFile(s.path("hosts"), []byte(loopback+" localhost "+hostname+"\n"), 0o644),
	)
}

func (s *server) arguments() []string {
	return []string{
		"-Xmx" + s.heap,
		// The collector's settings are those that RocketMQ ships.
		"-XX:+UseG1GC", "-XX:G1HeapRegionSize=16m", "-XX:G1ReservePercent=25",
		"-XX:InitiatingHeapOccupancyPercent=30", "-XX:SoftRefLRUPolicyMSPerMB=0",
		// The store unmaps files, and the controller serializes, by reflection.
		"--add-opens=java.base/java.lang=ALL-UNNAMED",
		"--add-opens=java.base/java.nio=ALL-UNNAMED",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		"--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED",
		// With a hosts file, Java asks no DNS server.
		"-Djdk.net.hosts.file=" + s.path("hosts"), "-Djava.net.preferIPv4Stack=true",
		"-Duser.home=" + s.home, "-Djava.io.tmpdir=" + s.path("tmp"), "-XX:-UsePerfData",
		"-Drmq.logback.configurationFile=rmq." + s.role + ".logback.xml",
		"-cp", filepath.Join(s.jars, "*"),
		s.mainClass, s.configFlag, s.path("config"),
	}
}

func (s *server) path(name string) string { return filepath.Join(s.home, name) }

// state returns the last process started, unless it was killed, and whether it runs.
func (s *server) state() (process *os.Process, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.exited:
		return s.process, false
	default:
		return s.process, s.process != nil
	}
}

func (s *server) pid() (pid int, running bool) {
	if process, running := s.state(); running {
		return process.Pid, true
	}
	return 0, false
}

// crash reports an exit that kill did not cause.
func (s *server) crash() error {
	if process, running := s.state(); process != nil && !running {
		return fmt.Errorf("%s exited; see %s and %s", s.name, s.path("output.log"), s.path("logs"))
	}
	return nil
}

func (s *server) kill() error {
	s.mu.Lock()
	process, exited := s.process, s.exited
	s.process = nil
	s.mu.Unlock()
	if process == nil {
		return nil
	}
	if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("rocketmq: kill %s, process %d: %w", s.name, process.Pid, err)
	}
	<-exited
	return nil
}
