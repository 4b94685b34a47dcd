package discovery

import "sync"

// Announce calls tell in parallel for each target, and for each address that those calls
// return, once each and never for the node's own. Meanwhile it calls tellSelf.
func Announce(ownAddress string, targets []string, tell func(address string) (more []string), tellSelf func()) {
	var (
		calls   sync.WaitGroup
		mu      sync.Mutex
		called  = map[string]bool{ownAddress: true}
		tellAll func(addresses []string)
	)
	tellAll = func(addresses []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, address := range addresses {
			if !called[address] && len(called) <= maxTargets {
				called[address] = true
				calls.Go(func() { tellAll(tell(address)) })
			}
		}
	}
	tellAll(targets)
	tellSelf()
	calls.Wait()
}
