package main

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/scripts/bench/internal/bare"
	"github.com/ferrymq/ferry/scripts/bench/internal/ferry"
	"github.com/ferrymq/ferry/scripts/bench/internal/nats"
	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// subject is a system to measure.
type subject struct {
	report.System
	// start is nil for the disk.
	start func(ctx context.Context, dir string) (system.Cluster, error)
	// longLived keeps the system running between rows. The others restart for each measurement.
	longLived bool

	dir     string
	cluster system.Cluster
	// startFailed is set once a long-lived system has failed to start.
	startFailed bool
	// warmed says, by a row's Classic, whether a long-lived system has been warmed for that protocol.
	warmed map[bool]bool
}

// standardSubjects lists Ferry first.
func standardSubjects(natsServer string) []*subject {
	return []*subject{
		ferrySubject("ferry", "bin/ferry", nil, false),
		natsSubject(report.NATSFsync, natsServer, true, "sync_interval: always"),
		natsSubject(report.NATS, natsServer, false, "its default sync, which acks before the flush"),
		{System: report.System{Name: report.RocketMQ, Kind: system.RocketMQ, Setup: rocketMQSetup}, start: startRocketMQ, longLived: true},
		{System: report.System{Name: "grpc", Kind: system.Bare, Setup: "one process that answers sends and stores nothing"}, start: bare.Start},
		{System: report.System{Name: "disk", Kind: system.Disk, Setup: "appends to one file"}},
	}
}

func ferrySubject(name, binary string, flags []string, secured bool) *subject {
	var env []string
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "FERRY_") {
			env = append(env, variable)
		}
	}
	command := slices.Concat(env, []string{binary, "serve"}, flags)
	setup := "three nodes of `" + strings.Join(command, " ") + "`"
	if secured {
		setup += ", with TLS on every connection and signed calls"
	}
	return &subject{
		System: report.System{Name: name, Kind: system.Ferry, Setup: setup},
		start: func(ctx context.Context, dir string) (system.Cluster, error) {
			return ferry.Start(ctx, dir, ferry.Config{Binary: binary, Flags: flags, Env: env, Secured: secured})
		},
	}
}

func natsSubject(name, binary string, fsync bool, setting string) *subject {
	return &subject{
		System: report.System{Name: name, Kind: system.NATS, Setup: "three JetStream servers, R3 on files, " + setting},
		start: func(ctx context.Context, dir string) (system.Cluster, error) {
			return nats.Start(ctx, dir, binary, fsync)
		},
	}
}

// up starts the system in a new folder under root, unless it is running.
func (s *subject) up(ctx context.Context, root string) (err error) {
	if s.dir != "" {
		return nil
	}
	if s.dir, err = os.MkdirTemp(root, string(s.Kind)); err != nil || s.start == nil {
		return err
	}
	s.warmed = map[bool]bool{}
	s.cluster, err = s.start(ctx, s.dir)
	return err
}

// down stops the system, and removes its data.
func (s *subject) down() {
	if s.cluster != nil {
		if err := s.cluster.Close(); err != nil {
			progress("stop %s: %v", s.Name, err)
		}
	}
	if err := os.RemoveAll(s.dir); err != nil {
		progress("clean up after %s: %v", s.Name, err)
	}
	s.dir, s.cluster = "", nil
}
