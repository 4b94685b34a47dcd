package launch

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

// Ports come from below the kernel's ephemeral range. Otherwise an outgoing connection
// could take a node's port before the node listens, or while it restarts.
const firstPort, portCount = 10_000, 20_000

// Each program starts at a random port, so that programs side by side rarely collide.
var portOffset, portsTried = rand.Int64N(portCount), atomic.Int64{}

// FreeAddresses returns count loopback addresses on which nothing listens. Calls go through
// the whole range before they repeat a port.
func FreeAddresses(count int) ([]string, error) {
	const maxTaken = 1000
	var addresses []string
	for taken := 0; len(addresses) < count; {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+(portOffset+portsTried.Add(1))%portCount)
		listener, err := net.Listen("tcp", address)
		if err == nil {
			addresses = append(addresses, address)
			_ = listener.Close()
		} else if taken++; taken == maxTaken {
			return nil, fmt.Errorf("no free port on loopback after %d tries: %w", maxTaken, err)
		}
	}
	return addresses, nil
}
