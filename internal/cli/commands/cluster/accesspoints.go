package cluster

import (
	"strings"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/views"
)

var clientTitles = map[clients.Language]string{
	clients.Java: "Java, Spring", clients.Go: "Go from 5.1.3", clients.Python: "Python",
	clients.Node: "Node", clients.Rust: "Rust", clients.Other: "any other",
}

func printAccessPoints(env *cmdutil.Env, points []views.AccessPoint) {
	titles, address := make(map[bool][]string), make(map[bool]string)
	for _, point := range points {
		titles[point.OutlivesANode] = append(titles[point.OutlivesANode], clientTitles[point.Client])
		address[point.OutlivesANode] = point.AccessPoint
	}
	switch {
	case len(points) == 0:
	case len(titles[true]) == 0:
		env.Out.Linef("Give RocketMQ's clients the access point %s", address[false])
	default:
		env.Out.Linef("Give RocketMQ's clients these access points:")
		env.Out.Linef("  %s: %s", strings.Join(titles[true], ", "), address[true])
		env.Out.Linef("  %s: one DNS name for all nodes, or a TCP load balancer. %s serves while that node is up.",
			strings.Join(titles[false], ", "), address[false])
	}
}
