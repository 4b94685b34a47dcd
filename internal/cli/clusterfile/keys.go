package clusterfile

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/settings"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// A Key is one setting of a table.
type Key struct {
	Name string
	// Get returns a string, a bool, a number, a []string or a map of strings, or nil if the key was left out.
	Get func() any

	// A key has set if it takes one value, and setList if it takes any number.
	set     func(text string) error
	setList func(texts []string) error
	// setEntry is for a key that may also be a table.
	setEntry func(name, text string) error
	// plural is another name for a key whose flag may be repeated.
	plural string
}

// Keys returns the keys that the table may have, in the order of a file. They read and write the table.
func (t *Table) Keys() (keys []Key) {
	switch t.Kind {
	case Settings:
		for _, setting := range settings.Of(t.Settings) {
			keys = append(keys, Key{Name: setting.Name, Get: setting.Get, set: setting.Set})
		}
	case Topic:
		keys = t.topicKeys()
	case Group:
		keys = t.groupKeys()
	case Schedule:
		keys = t.scheduleKeys()
	}
	return keys
}

func (t *Table) topicKeys() []Key {
	config := t.Topic
	return []Key{
		optional("type", &config.Type, views.ParseTopicType, views.TopicTypeName),
		optional("retention", &config.RetentionMs, views.ParseRetention, views.FormatRetention),
		optional("max-bytes", &config.MaxBytes, units.ParseSize, exactSize),
		optional("keep-unacked", &config.KeepUnacked, units.ParseBool, same),
		optional("lite-idle", &config.LiteIdleMs, units.ParseMillis, units.FormatMillis),
		count("queues", &config.Queues, 1, limits.Queues),
		count("shards", &t.Shards, 1, shardid.Limit),
		count("shard", &t.Shard, 0, shardid.Limit-1),
	}
}

func (t *Table) groupKeys() []Key {
	config := t.Group
	return []Key{
		{Name: "topic", plural: "topics", Get: func() any { return ifGiven(t.Reads != nil, t.Reads) }, setList: func(names []string) error {
			slices.Sort(names)
			t.Reads = slices.Compact(names)
			return nil
		}},
		count("max-attempts", &config.MaxAttempts, 1, limits.Attempts),
		backoff(&config.BackoffMs),
		optional("max-hold", &config.MaxHoldMs, units.ParsePositiveMillis, units.FormatMillis),
		optional("start", &config.StartLatest, parseStart, formatStart),
		optional("fifo", &config.Fifo, units.ParseBool, same),
		count("order-batch", &config.OrderBatch, 0, limits.Batch),
		optional("broadcast", &config.Broadcast, units.ParseBool, same),
		optional("broadcast-timeout", &config.BroadcastTimeoutMs, units.ParsePositiveMillis, units.FormatMillis),
		optional("lite-parent", &config.LiteParent, parseText, same),
		optional("exclusive", &config.Exclusive, units.ParseBool, same),
		count("lite-quota", &config.LiteQuota, 1, limits.LiteQuota),
	}
}

func optional[T, Shown any](name string, field **T, parse func(string) (T, error), show func(T) Shown) Key {
	return Key{
		Name: name,
		Get: func() any {
			if *field == nil {
				return nil
			}
			return show(**field)
		},
		set: func(text string) error {
			value, err := parse(text)
			*field = &value
			return err
		},
	}
}

func count(name string, field **uint32, atLeast, atMost uint32) Key {
	return optional(name, field, func(text string) (uint32, error) { return units.ParseNumber(text, atLeast, atMost) }, same)
}

// ifGiven is for a Key's Get.
func ifGiven(given bool, value any) any {
	if !given {
		return nil
	}
	return value
}

func backoff(field *[]int64) Key {
	return Key{
		Name: "backoff",
		Get: func() any {
			if len(*field) == 0 {
				return nil
			}
			steps := make([]string, len(*field))
			for i, step := range *field {
				steps[i] = units.FormatMillis(step)
			}
			return strings.Join(steps, ",")
		},
		setList: func(steps []string) (err error) {
			if len(steps) == 0 {
				return errors.New(`the list is empty; give at least one wait, as in "10s"`)
			}
			*field, err = views.ParseBackoff(strings.Join(steps, ","))
			return err
		},
	}
}

func same[T any](value T) T { return value }

func parseText(text string) (string, error) { return text, nil }

func parseStart(text string) (latest bool, _ error) {
	start, err := units.ParseChoice(text, "earliest", "latest")
	return start == "latest", err
}

func formatStart(latest bool) string {
	if latest {
		return "latest"
	}
	return "earliest"
}

// exactSize uses the largest unit that divides a size, since units.FormatSize rounds.
func exactSize(bytes int64) any {
	var shown any = bytes
	for _, unit := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if bytes == 0 || bytes%1024 != 0 {
			break
		}
		bytes /= 1024
		shown = strconv.FormatInt(bytes, 10) + unit
	}
	return shown
}
