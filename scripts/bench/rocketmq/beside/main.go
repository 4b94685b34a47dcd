// Command beside runs a program beside a RocketMQ cluster, in a network namespace
// of their own, and stops the cluster when the program ends.
//
//	beside -dir DIR [-set KEY=VALUE ...] PROGRAM [ARGUMENT ...]
//
// The program finds the proxy in ROCKETMQ_PROXY. Under the URL in ROCKETMQ_ADMIN
// it may, concurrently:
//
//	PUT /topics/NAME?type=FIFO
//	PUT /groups/NAME              with the group's settings as a JSON object
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"

	"github.com/ferrymq/ferry/scripts/bench/rocketmq"
)

func main() {
	config := rocketmq.Config{BrokerSettings: map[string]string{}}
	flag.StringVar(&config.Dir, "dir", "", "the `folder` for RocketMQ's stores and logs")
	flag.Func("set", "a broker property, as `KEY=VALUE`; may be repeated", func(setting string) error {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("write it as KEY=VALUE")
		}
		config.BrokerSettings[key] = value
		return nil
	})
	flag.Parse()
	if config.Dir == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: beside -dir DIR [-set KEY=VALUE ...] PROGRAM [ARGUMENT ...]")
		os.Exit(2)
	}
	if err := run(context.Background(), config, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "beside:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, config rocketmq.Config, command []string) (err error) {
	if err := rocketmq.Isolate(ctx); err != nil {
		return err
	}
	cluster, err := rocketmq.Start(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	admin := httptest.NewServer(adminHandler(cluster))
	defer admin.Close()

	program := exec.CommandContext(ctx, command[0], command[1:]...)
	program.Env = append(os.Environ(), "ROCKETMQ_PROXY="+cluster.Endpoint(), "ROCKETMQ_ADMIN="+admin.URL)
	program.Stdin, program.Stdout, program.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := program.Run(); err != nil {
		return fmt.Errorf("%s: %w", command[0], err)
	}
	return nil
}

func adminHandler(cluster *rocketmq.Cluster) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, do func(*http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := do(r); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
		})
	}
	handle("PUT /topics/{name}", func(r *http.Request) error {
		return cluster.CreateTopic(r.Context(), r.PathValue("name"), r.URL.Query().Get("type"))
	})
	handle("PUT /groups/{name}", func(r *http.Request) error {
		var settings map[string]any
		if err := json.NewDecoder(r.Body).Decode(&settings); err != nil {
			return fmt.Errorf("read the settings: %w; send a JSON object, or {} for the defaults", err)
		}
		return cluster.CreateGroupWith(r.Context(), r.PathValue("name"), settings)
	})
	return mux
}
