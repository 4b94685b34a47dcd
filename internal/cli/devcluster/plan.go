package devcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/ferrymq/ferry/internal/cli/draft"
)

const (
	planFile    = "dev.json"
	planVersion = 1
)

// A portPlan is the ports that were picked for a folder. Raft stores its peers'
// addresses, so every later start must use the same ones.
type portPlan struct {
	Version int         `json:"version"`
	Nodes   []nodePorts `json:"nodes"`
}

// nodePorts has no Client or HTTP port for the first node, which uses --listen and --http-listen.
type nodePorts struct {
	Peer   int `json:"peer"`
	Client int `json:"client,omitempty"`
	HTTP   int `json:"http,omitempty"`
}

// loadPlan returns nil for a folder that is missing or empty.
func loadPlan(dir string) (*portPlan, error) {
	path := filepath.Join(dir, planFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, checkEmpty(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s as the data folder: %w", dir, err)
	}
	var saved portPlan
	err = json.Unmarshal(content, &saved)
	switch {
	case saved.Version > planVersion:
		return nil, fmt.Errorf("%s is in a newer format (%d) than this Ferry reads (%d); upgrade Ferry, or choose another --data",
			path, saved.Version, planVersion)
	case err != nil || saved.Version < 1 || len(saved.Nodes) == 0:
		return nil, fmt.Errorf("%s is damaged or is not Ferry's; choose another --data", path)
	}
	return &saved, nil
}

func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use %s as the data folder: %w", dir, err)
	}
	for _, entry := range entries {
		// A new volume has lost+found, and a crash in save may leave a temporary file.
		if unfinished, _ := filepath.Match(planFile+".*", entry.Name()); !unfinished && entry.Name() != "lost+found" {
			return fmt.Errorf("%s is not empty (it holds %q) and was not made by `ferry dev`; choose an empty --data, or use `ferry serve` if it is a node's folder",
				dir, entry.Name())
		}
	}
	return nil
}

// save fails if another process saved a plan first.
func (p *portPlan) save(dir string) error {
	content, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := draft.Create(filepath.Join(dir, planFile), false)
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := file.Write(append(content, '\n')); err != nil {
		return err
	}
	return file.Commit()
}

// newPlan picks free ports. It keeps each open until all are picked, so that they differ.
func newPlan(config Config) (*portPlan, error) {
	var held []net.Listener
	defer func() {
		for _, listener := range held {
			_ = listener.Close()
		}
	}()
	// Bind the user's ports now, so that a start that would fail does not write a plan.
	for _, given := range [][2]string{{"--listen", config.Listen}, {"--http-listen", config.HTTPListen}} {
		if flag, address := given[0], given[1]; address != "" {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return nil, fmt.Errorf("%w; choose another %s", err, flag)
			}
			held = append(held, listener)
		}
	}
	p := &portPlan{Version: planVersion, Nodes: make([]nodePorts, max(config.Nodes, 1))}
	for i := range p.Nodes {
		ports := []*int{&p.Nodes[i].Peer, &p.Nodes[i].Client, &p.Nodes[i].HTTP}
		if i == 0 {
			ports = ports[:1]
		}
		for _, port := range ports {
			listener, err := listenOnFreePort()
			if err != nil {
				return nil, err
			}
			held, *port = append(held, listener), listener.Addr().(*net.TCPAddr).Port
		}
	}
	return p, nil
}

// listenOnFreePort picks a port below the kernel's ephemeral range, where an outgoing connection
// could be using it at the next start.
func listenOnFreePort() (listener net.Listener, err error) {
	for range 100 {
		if listener, err = net.Listen("tcp", onHost(loopback, 20000+rand.IntN(10000))); err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("cannot find a free port: %w", err)
}

const loopback = "127.0.0.1"

func onHost(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}
