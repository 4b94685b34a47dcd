package nodecheck

import "github.com/ferrymq/ferry/scripts/jepsen/internal/history"

// DivergedNode is a node that returned with committed entries which the cluster had lost.
type DivergedNode struct {
	Name string
	// SetAside means that the lost send is in the node's set-aside folder.
	SetAside bool
	// Logged and Counted mean that the node reported the divergence in its log and in a metric.
	Logged, Counted bool
}

// Diverged fails unless a node that had a lost send has preserved it, and reported the divergence.
func Diverged(node DivergedNode) []history.Anomaly {
	switch {
	case !node.SetAside:
		return Failed("divergence-found", "%s had an acknowledged send that the cluster has lost, and did not set its history aside", node.Name)
	case !node.Logged || !node.Counted:
		return Failed("divergence-found", "%s set its history aside, but logged it: %t, and counted it: %t", node.Name, node.Logged, node.Counted)
	}
	return nil
}

// Divergences fails if the nodes detected more divergences than the faults caused.
func Divergences(found, caused float64) []history.Anomaly {
	if found > caused {
		return Failed("unexplained-divergence", "nodes found %.0f times that their history had diverged, and faults explain %.0f", found, caused)
	}
	return nil
}
