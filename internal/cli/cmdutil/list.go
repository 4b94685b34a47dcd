package cmdutil

import (
	"math"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A Row is one item of a list. A table shows its Cells, and --json encodes the value itself.
type Row interface{ Cells() []any }

// A Lister describes a paged list.
type Lister struct {
	Header []string
	// Empty is the note that is printed for an empty list.
	Empty string
	// Next returns the next page, or no rows at the end. The page size atMost is a hint.
	Next func(atMost uint32) ([]Row, error)
}

// List prints up to limit rows, or all of them if it is 0.
func (env *Env) List(limit int, source Lister) error {
	if limit == 0 {
		limit = math.MaxInt
	}
	table := env.Out.Table(source.Header...)
	printed := 0
	for printed < limit {
		rows, err := source.Next(uint32(min(limit-printed, limits.Batch)))
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		rows = rows[:min(len(rows), limit-printed)]
		if err := env.PrintRows(table, rows); err != nil {
			return err
		}
		printed += len(rows)
	}
	if printed == 0 {
		env.Note("%s", source.Empty)
	}
	return nil
}

// PagedByToken returns a Lister.Next for an RPC that returns a next-page token. It skips empty
// pages, since only an empty token ends the list.
func PagedByToken(fetch func(page string, atMost uint32) (rows []Row, nextPage string, err error)) func(atMost uint32) ([]Row, error) {
	page, ended := "", false
	return func(atMost uint32) (rows []Row, err error) {
		for !ended && len(rows) == 0 && err == nil {
			rows, page, err = fetch(page, atMost)
			ended = page == ""
		}
		return rows, err
	}
}

// PagedByName returns a Lister.Next for an RPC whose pages start after a given name.
func PagedByName[T interface{ GetName() string }, R Row](view func(T) R, fetch func(*apipb.Page) ([]T, error)) func(atMost uint32) ([]Row, error) {
	after := ""
	return func(atMost uint32) ([]Row, error) {
		items, err := fetch(&apipb.Page{After: after, Limit: atMost})
		if len(items) > 0 {
			after = items[len(items)-1].GetName()
		}
		return RowsOf(items, view), err
	}
}

// PrintRows prints rows as JSON or in table, and flushes them.
func (env *Env) PrintRows(table *output.Table, rows []Row) error {
	for _, item := range rows {
		if deferred, ok := item.(lazyRow); ok {
			item = deferred()
		}
		if env.JSON {
			env.Out.JSON(item)
		} else {
			table.Row(item.Cells()...)
		}
	}
	table.Print()
	return env.Out.Flush()
}

// A lazyRow is built only when it is printed, since the bodies of one page may decompress to
// gigabytes.
type lazyRow func() Row

func (d lazyRow) Cells() []any { return d().Cells() }

// RowsOf converts items to rows lazily, through view.
func RowsOf[T any, R Row](items []T, view func(T) R) []Row {
	rows := make([]Row, len(items))
	for i, item := range items {
		rows[i] = lazyRow(func() Row { return view(item) })
	}
	return rows
}
