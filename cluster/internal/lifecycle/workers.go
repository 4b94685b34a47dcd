package lifecycle

import "context"

// Workers runs tasks on goroutines that it reuses, since a new one must grow its stack again.
// It has as many as the most tasks that have run at once, so the caller must bound those.
type Workers struct {
	state *State
	ctx   context.Context
	idle  chan func()
}

// NewWorkers returns workers that end with ctx, each after its task. Wait waits for them.
func (s *State) NewWorkers(ctx context.Context) Workers { return Workers{s, ctx, make(chan func())} }

// Go starts a task at once, even if the context has ended.
func (w Workers) Go(task func()) {
	select {
	case w.idle <- task:
	default:
		w.state.Go(func() { w.work(task) })
	}
}

func (w Workers) work(task func()) {
	for {
		task()
		select {
		case task = <-w.idle:
		case <-w.ctx.Done():
			return
		}
	}
}
