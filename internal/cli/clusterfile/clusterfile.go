// Package clusterfile reads and writes the TOML file of `ferry export` and `ferry apply`. It has
// no state, and knows no cluster.
//
//	partial = true       only if grants hid part of the cluster from the export
//	[settings]
//	[topics.NAME]
//	[groups.NAME]
//	[schedules.NAME]
//	[end]                shows that the file was not cut short
//
// The keys of a table are the flags of the command that makes such a thing.
package clusterfile

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Kind is what a table describes.
type Kind string

// The kinds of table.
const (
	Settings Kind = "settings"
	Topic    Kind = "topic"
	Group    Kind = "group"
	Schedule Kind = "schedule"
)

// Kinds is in the order of a file.
var Kinds = []Kind{Settings, Topic, Group, Schedule}

// section is the first part of the kind's table headers.
func (k Kind) section() string {
	if k == Settings {
		return string(k)
	}
	return string(k) + "s"
}

// A Table describes one thing. Only its kind's fields are set, and in them a key that was left
// out is nil.
type Table struct {
	Kind Kind
	// Name is empty for the settings.
	Name string
	// Line is 0 unless the table was read from a file.
	Line int

	Settings *apipb.Settings
	Topic    *apipb.TopicConfig
	// Shards and Shard are as in apipb.TopicRequest.
	Shards, Shard *uint32
	Group         *apipb.GroupConfig
	// Reads lists a group's topics, sorted.
	Reads    []string
	Schedule *apipb.ScheduleConfig
	Paused   *bool
}

// NewTable returns a table with every key left out.
func NewTable(kind Kind, name string) *Table {
	table := &Table{Kind: kind, Name: name}
	switch kind {
	case Settings:
		table.Settings = new(apipb.Settings)
	case Topic:
		table.Topic = new(apipb.TopicConfig)
	case Group:
		table.Group = new(apipb.GroupConfig)
	case Schedule:
		table.Schedule = new(apipb.ScheduleConfig)
	}
	return table
}

// Header returns the line that starts the table in a file.
func (t *Table) Header() string {
	if t.Kind == Settings {
		return "[" + t.Kind.section() + "]"
	}
	return "[" + t.Kind.section() + "." + formatKey(t.Name) + "]"
}

// A File describes a cluster, or part of one. The zero File is empty.
type File struct {
	Partial, Ended bool

	tables map[Kind]map[string]*Table
}

// Put adds a table, or replaces the one of its kind and name.
func (f *File) Put(table *Table) {
	if f.tables == nil {
		f.tables = map[Kind]map[string]*Table{}
	}
	if f.tables[table.Kind] == nil {
		f.tables[table.Kind] = map[string]*Table{}
	}
	f.tables[table.Kind][table.Name] = table
}

// Remove undoes Put.
func (f *File) Remove(table *Table) { delete(f.tables[table.Kind], table.Name) }

// Get returns nil if there is no such table.
func (f *File) Get(kind Kind, name string) *Table { return f.tables[kind][name] }

// Tables lists the tables of a kind, by name.
func (f *File) Tables(kind Kind) (tables []*Table) {
	for _, name := range slices.Sorted(maps.Keys(f.tables[kind])) {
		tables = append(tables, f.tables[kind][name])
	}
	return tables
}
