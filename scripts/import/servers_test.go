//go:build rocketmq

// Package import_test imports a real RocketMQ. Start it with run.sh.
package import_test

import (
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/internal/launch"
)

var (
	dir     = flag.String("dir", "", "a scratch `folder` that holds the ferry binary")
	jars    = flag.String("jars", "", "the `folder` of RocketMQ's jars")
	version = flag.String("version", "", "RocketMQ's `version`")
)

const (
	nameServer = "127.0.0.1:9876"
	// The levels differ from the default, and outnumber the 18 queues that a pull can name.
	delayLevels = "1s 2s 3s 4s 5s 10s 15s 20s 25s 30s 35s 40s 45s 50s 55s 60s 70s 80s 90s 100s"
)

var user = remoting.Credentials{AccessKey: "importer", Secret: "a-test-secret"}

func isFive() bool { return !strings.HasPrefix(*version, "4.") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// requireIsolation guards against RocketMQ 4, which listens on every interface.
func requireIsolation(t *testing.T) {
	interfaces, err := net.Interfaces()
	must(t, err)
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			t.Fatalf("interface %s is up; start this test with run.sh", link.Name)
		}
	}
}

// startRocketMQ starts a name server, and two brokers with ACLs.
func startRocketMQ(t *testing.T) (brokers []*broker) {
	requireIsolation(t)
	startJava(t, "namesrv", "namesrv", "NamesrvStartup", "listenPort=9876")
	for i, name := range []string{"broker-a", "broker-b"} {
		port := 10911 + 10*i
		settings := []string{
			"brokerName=" + name, "namesrvAddr=" + nameServer, "brokerIP1=127.0.0.1", "brokerIP2=127.0.0.1", fmt.Sprint("listenPort=", port),
			"storePathRootDir=" + filepath.Join(*dir, name, "store"), "storePathCommitLog=" + filepath.Join(*dir, name, "store", "commitlog"),
			fmt.Sprint("haListenPort=", port+1), "mappedFileSizeCommitLog=134217728", "messageDelayLevel=" + delayLevels,
			// Other programs may fill the disk, or keep the machine busy.
			"cleanFileForciblyEnable=false", "brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=30000",
		}
		if isFive() {
			const providers = "org.apache.rocketmq.auth."
			credentials := fmt.Sprintf(`{"username":%q,"password":%q,"accessKey":%[1]q,"secretKey":%[2]q}`, user.AccessKey, user.Secret)
			// A timer then rolls after 40 s, and not after two days.
			settings = append(settings, "recallMessageEnable=true", "timerRollWindowSlot=40",
				"authenticationEnabled=true", "authenticationMetadataProvider="+providers+"authentication.provider.LocalAuthenticationMetadataProvider",
				"authorizationEnabled=true", "authorizationMetadataProvider="+providers+"authorization.provider.LocalAuthorizationMetadataProvider",
				"initAuthenticationUser="+credentials, "innerClientAuthenticationCredentials="+credentials)
		} else {
			settings = append(settings, "aclEnable=true")
		}
		startJava(t, name, "broker", "BrokerStartup", settings...)
		brokers = append(brokers, &broker{t: t, name: name, address: fmt.Sprint("127.0.0.1:", port)})
	}
	for _, b := range brokers {
		await(t, b.connect)
	}
	return brokers
}

func startJava(t *testing.T, name, role, class string, settings ...string) {
	home := filepath.Join(*dir, name)
	hostname, err := os.Hostname()
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(home, "conf"), 0o755))
	for file, content := range map[string]string{
		"config": strings.Join(settings, "\n"),
		"hosts":  "127.0.0.1 localhost " + hostname,
		// Only 4.x reads these two.
		"conf/logback_" + role + ".xml": "<configuration/>",
		"conf/plain_acl.yml":            fmt.Sprintf("accounts:\n- accessKey: %s\n  secretKey: %s\n  admin: true", user.AccessKey, user.Secret),
	} {
		must(t, os.WriteFile(filepath.Join(home, file), []byte(content+"\n"), 0o644))
	}
	args := []string{
		"-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djdk.net.hosts.file=hosts", "-Djava.net.preferIPv4Stack=true", "-Duser.home=" + home, "-Djava.io.tmpdir=" + home,
		"-Drmq.logback.configurationFile=rmq." + role + ".logback.xml",
	}
	for _, opened := range []string{"java.lang", "java.nio", "sun.nio.ch", "jdk.internal.ref"} {
		args = append(args, "--add-opens=java.base/"+opened+"=ALL-UNNAMED")
	}
	cmd := exec.Command("java", append(args, "-cp", filepath.Join(*jars, "*"), "org.apache.rocketmq."+role+"."+class, "-c", "config")...)
	cmd.Dir, cmd.Env = home, append(os.Environ(), "ROCKETMQ_HOME="+home, "NAMESRV_ADDR="+nameServer)
	process, err := launch.Start(cmd, filepath.Join(home, "output.log"))
	must(t, err)
	t.Cleanup(process.Kill)
}

// ferry is a cluster of real processes.
type ferry struct {
	*adminclient.Client
	cli launch.CLI
}

func startFerry(t *testing.T, name string, size int) *ferry {
	binary := filepath.Join(*dir, "ferry")
	var nodes []*launch.Node
	for i := range size {
		node, err := launch.NewNode(binary, *dir, fmt.Sprint(name, i+1))
		must(t, err)
		nodes = append(nodes, node)
	}
	group, err := launch.StartCluster(t.Context(), nodes)
	must(t, err)
	t.Cleanup(group.Kill)
	admin, err := adminclient.New(adminclient.Config{Servers: launch.Addresses(nodes), Timeout: time.Minute})
	must(t, err)
	t.Cleanup(admin.Close)
	return &ferry{admin, launch.CLI{
		Binary: binary, Servers: launch.Addresses(nodes),
		Env: []string{"FERRY_SOURCE_ACCESS_KEY=" + user.AccessKey, "FERRY_SOURCE_SECRET=" + user.Secret, "FERRY_TIMEOUT=1m"},
	}}
}

func (f *ferry) importCommand(t *testing.T, flags ...string) *exec.Cmd {
	return f.cli.Command(t.Context(), append([]string{"import", "rocketmq", "--namesrv", nameServer}, flags...)...)
}

func (f *ferry) startImport(t *testing.T, name string, flags ...string) *launch.Process {
	process, err := launch.Start(f.importCommand(t, flags...), filepath.Join(*dir, name+".log"))
	must(t, err)
	t.Cleanup(process.Kill)
	return process
}
