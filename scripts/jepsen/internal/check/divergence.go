package check

import "github.com/ferrymq/ferry/scripts/jepsen/internal/history"

// Keeper is a node that returned with a history which the cluster had lost.
type Keeper struct {
	Name string
	// SetAside means that the lost send is in its folder of such histories.
	SetAside bool
	// Logged and Counted mean that it told the operator, in its log and in a metric.
	Logged, Counted bool
}

// Diverged fails unless a node that had a lost send has kept it, and said so.
func Diverged(keeper Keeper) []history.Anomaly {
	switch {
	case !keeper.SetAside:
		return Failed("divergence-found", "%s had an acknowledged send that the cluster has lost, and did not set its history aside", keeper.Name)
	case !keeper.Logged || !keeper.Counted:
		return Failed("divergence-found", "%s set its history aside, but logged it: %t, and counted it: %t", keeper.Name, keeper.Logged, keeper.Counted)
	}
	return nil
}

// Divergences fails if more nodes found that they had diverged than faults had made to.
func Divergences(found, caused float64) []history.Anomaly {
	if found > caused {
		return Failed("unexplained-divergence", "nodes found %.0f times that their history had diverged, and faults explain %.0f", found, caused)
	}
	return nil
}
