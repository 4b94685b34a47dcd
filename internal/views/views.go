// Package views holds the forms in which people and programs see the admin API's objects: the JSON
// of `--json` and of the HTTP API, the rows of the CLI's tables, and the words for settings. It has
// no state.
package views

import (
	"fmt"
	"strings"
)

// RepeatNote ends the output of an idempotent command that had nothing left to do.
const RepeatNote = " (a repeat: it was done before)"

// EnumName returns a value of the API as commands show it: in_flight for
// GROUP_STATE_IN_FLIGHT.
func EnumName(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// OrEmpty replaces a nil slice with an empty one, so that JSON has [] and not null.
func OrEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// Each converts every item. Its result is never nil.
func Each[T, V any](items []T, view func(T) V) []V {
	all := make([]V, len(items))
	for i, item := range items {
		all[i] = view(item)
	}
	return all
}
