package cli

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

var portsTaken atomic.Int32

// freeAddress returns a new address on each call. Its port is below the ranges that the kernel and
// `ferry dev` use, so a node can restart on the same port.
func freeAddress() (string, error) {
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", 10000+(os.Getpid()*211+int(portsTaken.Add(1)))%10000)
		if listener, err := net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", errors.New("no free port")
}

// address VAR... gives each variable that is not set a free address.
func addressCommand(ts *testscript.TestScript, _ bool, args []string) {
	for _, name := range args {
		if ts.Getenv(name) == "" {
			address, err := freeAddress()
			ts.Check(err)
			ts.Setenv(name, address)
		}
	}
}

// node NAME FLAGS... starts or restarts `ferry serve` in the folder NAME, at
// $NAME, $NAME_peer and $NAME_http.
func nodeCommand(ts *testscript.TestScript, _ bool, args []string) {
	name := args[0]
	addressCommand(ts, false, []string{name, name + "_peer", name + "_http"})
	startCommand(ts, false, append([]string{
		name, "serve", "--data", name, "--name", name, "--segment-bytes", "16MiB", "--listen", ts.Getenv(name),
		"--peer-listen", ts.Getenv(name + "_peer"), "--http-listen", ts.Getenv(name + "_http"),
	}, args[1:]...))
}

type daemonsKey struct{}

type daemon struct {
	process *os.Process
	exited  chan struct{}
	err     error // set once exited is closed
}

func daemons(ts *testscript.TestScript) map[string]*daemon {
	return ts.Value(daemonsKey{}).(map[string]*daemon)
}

var greeting = regexp.MustCompile(`is running|is ready`)

// start NAME ARGS... runs ferry until the script ends, with its output in NAME.out
// and NAME.log. It returns once the process has said that it runs.
func startCommand(ts *testscript.TestScript, _ bool, args []string) {
	name := args[0]
	cmd := exec.Command("ferry", args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, variable := range []string{"GORACE", "GOCOVERDIR", "FERRY_LISTEN", "FERRY_PEER_LISTEN", "FERRY_HTTP_LISTEN", "FERRY_NAME", "FERRY_CONFIG"} {
		cmd.Env = append(cmd.Env, variable+"="+ts.Getenv(variable))
	}
	stdout, err := os.Create(ts.MkAbs(name + ".out"))
	ts.Check(err)
	stderr, err := os.Create(ts.MkAbs(name + ".log"))
	ts.Check(err)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	ts.Check(errors.Join(cmd.Start(), stdout.Close(), stderr.Close()))

	d := &daemon{process: cmd.Process, exited: make(chan struct{})}
	daemons(ts)[name] = d
	go func() { d.err = cmd.Wait(); close(d.exited) }()
	ts.Defer(func() {
		select {
		case <-d.exited:
		default:
			_ = d.process.Kill()
			<-d.exited
		}
		// Report the exit status of a node that the script did not stop, or a data race would go
		// unnoticed.
		if exit, ok := errors.AsType[*exec.ExitError](d.err); ok && exit.Exited() {
			ts.Fatalf("%s ended with %v:\n%s", name, exit, ts.ReadFile(name+".log"))
		}
	})
	eventually(ts, func() error {
		select {
		case <-d.exited:
			ts.Fatalf("%s ended with %v:\n%s", name, d.err, ts.ReadFile(name+".log"))
		default:
		}
		if !greeting.MatchString(ts.ReadFile(name + ".out")) {
			return fmt.Errorf("%s has not started:\n%s", name, ts.ReadFile(name+".log"))
		}
		return nil
	})
}

// signal INT|TERM|KILL|STOP|CONT NAME... signals processes, and waits for the first
// three to end them. After INT and TERM they must exit with 0.
func signalCommand(ts *testscript.TestScript, _ bool, args []string) {
	signal := map[string]syscall.Signal{
		"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL, "STOP": syscall.SIGSTOP, "CONT": syscall.SIGCONT,
	}[args[0]]
	for _, name := range args[1:] {
		d := daemons(ts)[name]
		ts.Check(d.process.Signal(signal))
		if signal == syscall.SIGSTOP || signal == syscall.SIGCONT {
			continue
		}
		select {
		case <-d.exited:
		case <-time.After(waitTimeout):
			_ = d.process.Signal(syscall.SIGQUIT) // for its stacks
			<-d.exited
			ts.Fatalf("%s did not stop:\n%s", name, ts.ReadFile(name+".log"))
		}
		if signal != syscall.SIGKILL && d.err != nil {
			ts.Fatalf("%s ended with %v:\n%s", name, d.err, ts.ReadFile(name+".log"))
		}
	}
}

// certificate CERT KEY writes a self-signed certificate for 127.0.0.1.
func certificateCommand(ts *testscript.TestScript, _ bool, args []string) {
	public, private, err := ed25519.GenerateKey(nil)
	ts.Check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	ts.Check(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

// handshake ADDRESS CERT checks that a port shows that certificate.
func handshakeCommand(ts *testscript.TestScript, _ bool, args []string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ts.ReadFile(args[1])))
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: waitTimeout}, "tcp", args[0], &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}})
	ts.Check(err)
	_ = conn.Close()
}
