package serve

import (
	"testing"
)

// This is not a script, because a script would have to open the ports.
func TestOnlyInsecureAllowsExposure(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.1:1": true, "127.1.2.3:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
	} {
		options := nodeOptions{listen: address}
		if err := options.checkExposure(t.Context(), ""); (err == nil) != loopback {
			t.Errorf("%s gave %v", address, err)
		}
		options.insecure = true
		if err := options.checkExposure(t.Context(), address); err != nil {
			t.Errorf("%s with --insecure gave %v", address, err)
		}
	}
}
