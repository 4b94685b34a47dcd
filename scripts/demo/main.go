// Command demo starts three nodes, schedules messages, kills the leader, and shows
// the messages arrive. It fails if one is missing, early or was cancelled, and
// leaves no process or file behind. Its argument is the ferry binary.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/ferrymq/ferry/scripts/internal/launch"
)

const (
	orders = 12
	// The first order is due after firstDelay, and the others at this spacing.
	firstDelay = 2 * time.Second
	spacing    = 500 * time.Millisecond
	// paid is the order that is cancelled, and killAfter the last before the kill.
	paid      = 9
	killAfter = 4
	timeout   = 3 * time.Minute
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo FERRY; or run `make demo`")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ferry string) error {
	// Output into a closed pipe must not skip the cleaning up either.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	folder, err := os.MkdirTemp("", "ferry-demo-")
	if err != nil {
		return err
	}
	c := &cluster{CLI: launch.CLI{Binary: ferry}, folder: folder, nodes: map[string]*launch.Node{}}
	if err = play(ctx, c); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return errors.Join(err, c.close())
}

func play(ctx context.Context, c *cluster) error {
	fmt.Println("Starting three nodes.")
	if err := c.start(ctx, "n1", "n2", "n3"); err != nil {
		return err
	}
	if err := c.show(ctx, "cluster", "status"); err != nil {
		return err
	}
	fmt.Printf("\nScheduling %d reminders, %s apart. Order %d is paid, so its reminder is cancelled.\n", orders, spacing, paid)
	if err := schedule(ctx, c); err != nil {
		return err
	}
	if err := watch(ctx, c); err != nil {
		return err
	}
	if err := errors.Join(c.show(ctx, "cluster", "status"), c.show(ctx, "cluster", "verify")); err != nil {
		return err
	}
	fmt.Printf("\nAll %d reminders arrived, none early, and the cancelled one did not.\n", orders-1)
	return nil
}

func reminder(order int) string { return fmt.Sprintf("order %d is unpaid", order) }

func schedule(ctx context.Context, c *cluster) error {
	var file strings.Builder
	file.WriteString("body,key,delay\n")
	for order := 1; order <= orders; order++ {
		fmt.Fprintf(&file, "%s,order-%d,%s\n", reminder(order), order, firstDelay+time.Duration(order-1)*spacing)
	}
	name := c.folder + "/orders.csv"
	if err := os.WriteFile(name, []byte(file.String()), 0o600); err != nil {
		return err
	}
	if _, err := c.Run(ctx, "send", "orders", "--file", name); err != nil {
		return err
	}
	return c.show(ctx, "timer", "cancel", "orders", "--key", fmt.Sprint("order-", paid))
}

// watch prints each reminder as a consumer gets it, and kills the leader part way.
func watch(ctx context.Context, c *cluster) error {
	ctx, cancel := context.WithCancel(ctx)
	// A short lease soon gives back a message whose delivery died with the leader.
	consumer := c.Command(ctx, "receive", "orders", "--group", "billing", "--count", "0", "--wait", "1m", "--invisible", "2s", "--json")
	consumer.Stderr = os.Stderr
	stdout, err := consumer.StdoutPipe()
	if err == nil {
		err = consumer.Start()
	}
	defer func() {
		cancel()
		_ = consumer.Wait()
	}()
	if err != nil {
		return err
	}

	fmt.Println("\n$ ferry receive orders --group billing")
	awaited := map[string]bool{}
	for order := 1; order <= orders; order++ {
		awaited[reminder(order)] = true
	}
	delete(awaited, reminder(paid))
	for lines := json.NewDecoder(stdout); len(awaited) > 0; {
		var message struct {
			Body string
			Due  time.Time
		}
		if err := lines.Decode(&message); err != nil {
			return fmt.Errorf("%d reminders never came: %w", len(awaited), err)
		}
		late := time.Since(message.Due)
		fmt.Printf("%-20s due %s, here %3d ms later\n", message.Body, message.Due.Local().Format("15:04:05.000"), late.Milliseconds())
		if late < 0 || message.Body == reminder(paid) {
			return fmt.Errorf("%q was early or cancelled", message.Body)
		}
		if awaited[message.Body] && message.Body == reminder(killAfter) {
			if err := killLeader(ctx, c); err != nil {
				return err
			}
		}
		delete(awaited, message.Body)
	}
	return nil
}

func killLeader(ctx context.Context, c *cluster) error {
	var status struct{ Leader string }
	for c.nodes[status.Leader] == nil {
		printed, err := c.Run(ctx, "cluster", "status", "--json")
		if err == nil {
			err = json.Unmarshal(printed, &status)
		}
		if err != nil {
			return err
		}
	}
	c.nodes[status.Leader].Kill()
	fmt.Printf("--- kill -9 of the leader, %s ---\n", status.Leader)
	return nil
}
