//go:build linux

package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	tapName = "slow"
	// tapQueue is how many frames the TAP device queues before the kernel drops some.
	tapQueue = 20_000
)

// Delay delays the packets that some nodes send. Not every kernel has netem, so the packets are redirected to a
// TAP device on the bridge, read, and written back later. Only one Delay may be active at a time.
type Delay struct {
	tap   *os.File
	nodes []*Node
	// reading tracks the relay goroutine, and held the delayed frames. Only the relay writes count.
	reading, held sync.WaitGroup
	count         int
}

// NewDelay starts delaying each packet by a random time from least to most, which also reorders them.
func NewDelay(nodes []*Node, least, most time.Duration) (*Delay, error) {
	tap, err := openTap()
	if err != nil {
		return nil, fmt.Errorf("make a TAP device: %w", err)
	}
	d := &Delay{tap: tap}
	d.reading.Go(func() { d.relay(least, most) })
	// The bridge must neither learn the nodes' addresses on the TAP port, nor flood frames to it.
	_, err = runTool(fmt.Sprintf("link set %[1]s master hub txqueuelen %[2]d\n"+
		"link set %[1]s type bridge_slave learning off flood off mcast_flood off bcast_flood off\nlink set %[1]s up\n", tapName, tapQueue), "ip", "-batch", "-")
	for i := 0; i < len(nodes) && err == nil; i++ {
		d.nodes = append(d.nodes, nodes[i])
		_, err = runTool(fmt.Sprintf("qdisc add dev %[1]s ingress\n"+
			"filter add dev %[1]s ingress protocol ip u32 match u32 0 0 action mirred egress redirect dev %[2]s\n", nodes[i].link(), tapName), "tc", "-batch", "-")
	}
	if err != nil {
		_, undone := d.Heal()
		return nil, errors.Join(err, undone)
	}
	return d, nil
}

func openTap() (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request, err := unix.NewIfreq(tapName)
	if err == nil {
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), tapName), nil
}

func (d *Delay) relay(least, most time.Duration) {
	buffer := make([]byte, 1<<16)
	for {
		size, err := d.tap.Read(buffer)
		if err != nil {
			return
		}
		d.count++
		frame := slices.Clone(buffer[:size])
		d.held.Go(func() {
			time.Sleep(least + rand.N(most-least+1))
			_, _ = d.tap.Write(frame) // A network may lose a frame.
		})
	}
}

// Heal ends the delay, waits for the last delayed packet, and returns how many were delayed.
func (d *Delay) Heal() (delayed int, err error) {
	for _, node := range d.nodes {
		_, removed := runTool("", "tc", "qdisc", "del", "dev", node.link(), "ingress")
		err = errors.Join(err, removed)
	}
	err = errors.Join(err, d.tap.SetReadDeadline(time.Now()))
	d.reading.Wait()
	d.held.Wait()
	return d.count, errors.Join(err, d.tap.Close())
}
