package apply

import (
	"fmt"
	"reflect"

	"github.com/ferrymq/ferry/internal/cli/clusterfile"
	"github.com/ferrymq/ferry/internal/cli/output"
)

type action string

const (
	created action = "create"
	updated action = "update"
	deleted action = "delete"
)

// A difference is what happens to one table.
type difference struct {
	Action action           `json:"action"`
	Kind   clusterfile.Kind `json:"kind"`
	Name   string           `json:"name"`
	Keys   []keyChange      `json:"keys,omitempty"`
	// These are the topics that a group starts and stops reading.
	Subscribe   []string `json:"subscribe,omitempty"`
	Unsubscribe []string `json:"unsubscribe,omitempty"`
	// Contents is what a deletion destroys.
	Contents string `json:"contents,omitempty"`

	table *clusterfile.Table
}

type keyChange struct {
	Key  string `json:"key"`
	From any    `json:"from"`
	To   any    `json:"to"`
}

// compare finds the keys that wanted gives and that current, which may be nil, does not have so.
// It leaves out a group's topics, which a file adds to and does not replace.
func compare(wanted, current *clusterfile.Table) difference {
	found := difference{Action: updated, Kind: wanted.Kind, Name: wanted.Name, table: wanted}
	if current == nil {
		found.Action, current = created, clusterfile.NewTable(wanted.Kind, wanted.Name)
	}
	before := current.Keys()
	for i, key := range wanted.Keys() {
		if wanted.Kind == clusterfile.Group && key.Name == "topic" {
			continue
		}
		if from, to := before[i].Get(), key.Get(); (to != nil || replaces(wanted, key.Name)) && !reflect.DeepEqual(from, to) {
			found.Keys = append(found.Keys, keyChange{key.Name, from, to})
		}
	}
	return found
}

// replaces reports whether a table gives something that takes a key's place.
func replaces(table *clusterfile.Table, key string) bool {
	switch key {
	case "cron", "zone":
		return table.Schedule.EveryMs != nil
	case "every":
		return table.Schedule.Cron != nil
	case "body", "body-base64":
		return table.Schedule.Body != nil
	}
	return false
}

// print writes the lines of a diff of two exports.
func (d difference) print(out *output.Printer) {
	switch header := d.table.Header(); {
	case d.Action == created:
		out.Linef("+ %s", header)
	case d.Action == updated:
		out.Linef("  %s", header)
	case d.Contents == "":
		out.Linef("- %s", header)
	default:
		out.Linef("- %s # with %s", header, d.Contents)
	}
	line := func(sign, key string, value any) { out.Linef("%s %s = %s", sign, key, clusterfile.FormatValue(value)) }
	if len(d.Unsubscribe) > 0 {
		line("-", "topic", d.Unsubscribe)
	}
	if len(d.Subscribe) > 0 {
		line("+", "topic", d.Subscribe)
	}
	for _, change := range d.Keys {
		if change.From != nil {
			line("-", change.Key, change.From)
		}
		if change.To != nil {
			line("+", change.Key, change.To)
		}
	}
	out.Linef("")
}

func summary(diff []difference, dryRun bool) string {
	counts := map[action]int{}
	for _, d := range diff {
		counts[d.Action]++
	}
	switch {
	case len(diff) == 0:
		return "nothing to change"
	case dryRun:
		return fmt.Sprintf("would create %d, update %d and delete %d; nothing was changed", counts[created], counts[updated], counts[deleted])
	}
	return fmt.Sprintf("created %d, updated %d and deleted %d", counts[created], counts[updated], counts[deleted])
}
