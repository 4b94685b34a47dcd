//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"
)

// matrix makes one run for each fault, and returns the worst of their exit codes.
func matrix(ctx context.Context, o options) (worst int, err error) {
	verdicts := map[int]string{exitClean: "clean", exitAnomalies: "ANOMALIES", exitNotRun: "COULD NOT RUN"}
	rows := []string{"", "FAULT\tVERDICT\tTOOK\tOUTPUT"}
	for _, name := range o.plan.Names() {
		one, started := o, time.Now()
		one.faults, one.out = name, filepath.Join(o.out, name)
		code, err := isolate(ctx, one)
		if err != nil {
			return exitNotRun, err
		}
		worst = max(worst, code)
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", name, verdicts[code], time.Since(started).Round(time.Second), one.out))
		if ctx.Err() != nil {
			worst = exitNotRun
			break
		}
	}
	return worst, printTable(rows)
}
