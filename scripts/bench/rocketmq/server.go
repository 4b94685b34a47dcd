package rocketmq

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"

	"github.com/ferrymq/ferry/scripts/internal/launch"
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

	// process is nil before start and after kill.
	process atomic.Pointer[launch.Process]
}

func (s *server) start() error {
	if err := s.writeFiles(); err != nil {
		return fmt.Errorf("rocketmq: prepare %s: %w", s.name, err)
	}
	cmd := exec.Command("java", s.arguments()...)
	cmd.Dir = s.home
	cmd.Env = append(os.Environ(), "HOME="+s.home, "ROCKETMQ_HOME="+s.home, "NAMESRV_ADDR="+nameServerAddress)
	process, err := launch.Start(cmd, s.path("output.log"))
	if err != nil {
		return fmt.Errorf("rocketmq: start %s: %w; install JDK 17 or later", s.name, err)
	}
	s.process.Store(process)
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

func (s *server) pid() (pid int, running bool) {
	if process := s.process.Load(); process != nil && process.Running() {
		return process.PID(), true
	}
	return 0, false
}

// crash reports an exit that kill did not cause.
func (s *server) crash() error {
	if process := s.process.Load(); process != nil && !process.Running() {
		return fmt.Errorf("%s exited; see %s and %s", s.name, s.path("output.log"), s.path("logs"))
	}
	return nil
}

func (s *server) kill() {
	if process := s.process.Swap(nil); process != nil {
		process.Kill()
	}
}
