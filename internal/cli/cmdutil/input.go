package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/ferrymq/ferry/internal/cli/output"
)

// ReadInput reads a file, or stdin for "-". It reads in a goroutine so that it can return when ctx
// ends, since a read of a terminal or a pipe may block for ever.
func ReadInput[T any](ctx context.Context, env *Env, path string, read func(io.Reader) (T, error)) (T, error) {
	if path == "-" && output.Columns(os.Stdin) > 0 {
		env.Note("Reading from the terminal. End with Ctrl-D.")
	}
	type outcome struct {
		content T
		err     error
	}
	done := make(chan outcome, 1)
	go func() {
		var got outcome
		defer func() { done <- got }()
		file := os.Stdin
		if path != "-" {
			if file, got.err = os.Open(path); got.err != nil {
				return
			}
			defer func() { _ = file.Close() }()
		}
		// A PathError already names the file.
		if got.content, got.err = read(file); got.err != nil && !errors.As(got.err, new(*fs.PathError)) {
			got.err = fmt.Errorf("%s: %w", InputName(path), got.err)
		}
	}()
	select {
	case got := <-done:
		return got.content, got.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// InputName returns the name by which messages refer to a ReadInput path.
func InputName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}
