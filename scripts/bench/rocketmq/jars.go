package rocketmq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// These are relative to the repository's root.
const (
	pomPath  = "scripts/bench/rocketmq/pom.xml"
	jarsPath = "bin/rocketmq"
)

// fetchJars returns the folder of RocketMQ's jars. It runs Maven unless the folder has a copy of the current
// pom, which marks a complete download.
func fetchJars(ctx context.Context) (string, error) {
	root, err := repositoryRoot()
	if err != nil {
		return "", err
	}
	pom, jars := filepath.Join(root, pomPath), filepath.Join(root, jarsPath)
	stamp := filepath.Join(jars, "installed.xml")
	wanted, err := os.ReadFile(pom)
	if err != nil {
		return "", fmt.Errorf("rocketmq: %w", err)
	}
	if installed, err := os.ReadFile(stamp); err == nil && bytes.Equal(installed, wanted) {
		return jars, nil
	}

	if err := os.RemoveAll(jars); err != nil {
		return "", fmt.Errorf("rocketmq: remove the old jars: %w", err)
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--file", pom,
		"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+jars)
	if output, err := maven.CombinedOutput(); err != nil {
		return "", fmt.Errorf("rocketmq: fetch the jars into %s: %w; the first run needs Maven and its network\n%s", jars, err, output)
	}
	if err := os.WriteFile(stamp, wanted, 0o644); err != nil {
		return "", fmt.Errorf("rocketmq: %w", err)
	}
	return jars, nil
}

func repositoryRoot() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", fmt.Errorf("rocketmq: %w", err)
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, pomPath)); !errors.Is(err, os.ErrNotExist) {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("rocketmq: no %s in or above %s; run from inside Ferry's repository", pomPath, start)
		}
	}
}
