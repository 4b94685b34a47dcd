package cli

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A row is one item of a list. Its JSON is its struct's.
type row interface{ cells() []any }

// A lister prints a list as it arrives.
type lister struct {
	header []string
	// none is said of an empty list.
	none string
	// next returns more rows, of which so many are wanted, and none at the end.
	next func(most uint32) ([]row, error)
}

func addLimitFlag(cmd *cobra.Command, limit *int) {
	number(0, math.MaxInt32).flag(cmd.Flags(), limit, "limit", "", "print at most this many (default all)")
}

// list prints up to limit rows, or all of them if it is 0.
func (a *app) list(limit int, source lister) error {
	if limit == 0 {
		limit = math.MaxInt
	}
	table := a.out.Table(source.header...)
	printed := 0
	for printed < limit {
		rows, err := source.next(uint32(min(limit-printed, limits.Batch)))
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		rows = rows[:min(len(rows), limit-printed)]
		if err := a.printRows(table, rows); err != nil {
			return err
		}
		printed += len(rows)
	}
	if printed == 0 {
		a.note("%s", source.none)
	}
	return nil
}

// paged is next for a list whose pages name the one that follows. It passes over
// empty pages, which do not end such a list.
func paged(fetch func(page string, most uint32) (rows []row, nextPage string, err error)) func(most uint32) ([]row, error) {
	page, ended := "", false
	return func(most uint32) (rows []row, err error) {
		for !ended && len(rows) == 0 && err == nil {
			rows, page, err = fetch(page, most)
			ended = page == ""
		}
		return rows, err
	}
}

// byName is next for a list in which each page starts after the last name of the one before.
func byName[T interface{ GetName() string }, R row](view func(T) R, fetch func(*apipb.Page) ([]T, error)) func(most uint32) ([]row, error) {
	after := ""
	return func(most uint32) ([]row, error) {
		items, err := fetch(&apipb.Page{After: after, Limit: most})
		if len(items) > 0 {
			after = items[len(items)-1].GetName()
		}
		return rowsOf(items, view), err
	}
}

// printRows returns nil once the rows have left the process.
func (a *app) printRows(table *output.Table, rows []row) error {
	for _, item := range rows {
		if deferred, ok := item.(deferredRow); ok {
			item = deferred()
		}
		if a.json {
			a.out.JSON(item)
		} else {
			table.Row(item.cells()...)
		}
	}
	table.Print()
	return a.out.Flush()
}

// A deferredRow is made as it is printed, since the bodies of one page may inflate
// to gigabytes.
type deferredRow func() row

func (d deferredRow) cells() []any { return d().cells() }

func rowsOf[T any, R row](items []T, view func(T) R) []row {
	rows := make([]row, len(items))
	for i, item := range items {
		rows[i] = deferredRow(func() row { return view(item) })
	}
	return rows
}

// orEmpty makes a missing list [] in JSON, so that programs need not allow for null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
