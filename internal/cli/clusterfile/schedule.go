package clusterfile

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func (t *Table) scheduleKeys() []Key {
	config := t.Schedule
	return []Key{
		optional("topic", &config.Topic, parseNonEmpty, same),
		optional("cron", &config.Cron, parseNonEmpty, same),
		optional("zone", &config.Zone, parseNonEmpty, func(zone string) string { return cmp.Or(zone, "UTC") }),
		optional("every", &config.EveryMs, units.ParsePositiveMillis, units.FormatMillis),
		optional("paused", &t.Paused, units.ParseBool, same),
		body("body", &config.Body, true, func(text string) ([]byte, error) { return []byte(text), nil }, func(body []byte) string { return string(body) }),
		body("body-base64", &config.Body, false, base64.StdEncoding.DecodeString, base64.StdEncoding.EncodeToString),
		optional("tag", &config.Tag, parseText, same),
		{
			Name: "key", plural: "keys",
			Get:     func() any { return ifGiven(config.Keys != nil, views.OrEmpty(config.Keys.GetKeys())) },
			setList: func(keys []string) error { config.Keys = &apipb.ScheduleConfig_Keys{Keys: keys}; return nil },
		},
		properties(config),
		optional("message-group", &config.MessageGroup, parseText, same),
		optional("lite-topic", &config.LiteTopic, parseText, same),
		optional("priority", &config.Priority, func(text string) (int32, error) { return units.ParseNumber[int32](text, 0, limits.HighestPriority) }, same),
	}
}

func parseNonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty; give a value, or leave the key out")
	}
	return text, nil
}

// body returns one of two keys for the same field: the one that shows text, or the one that shows the rest.
func body(name string, field *[]byte, isText bool, parse func(string) ([]byte, error), show func([]byte) string) Key {
	return Key{
		Name: name,
		Get:  func() any { return ifGiven(*field != nil && utf8.Valid(*field) == isText, show(*field)) },
		set: func(text string) (err error) {
			if *field != nil {
				return errors.New("give body or body-base64, not both")
			}
			*field, err = parse(text)
			return err
		},
	}
}

func properties(config *apipb.ScheduleConfig) Key {
	open := func() {
		config.Properties = cmp.Or(config.Properties, &apipb.ScheduleConfig_Properties{Properties: map[string]string{}})
	}
	add := func(name, text string) error {
		open()
		if _, twice := config.Properties.Properties[name]; twice {
			return fmt.Errorf("%s is there twice; keep one", fault.Quote(name))
		}
		config.Properties.Properties[name] = text
		return nil
	}
	return Key{
		Name: "property", plural: "properties", setEntry: add,
		Get: func() any {
			return ifGiven(config.Properties != nil, maps.Collect(maps.All(config.Properties.GetProperties())))
		},
		setList: func(pairs []string) error {
			open()
			for _, pair := range pairs {
				name, text, found := strings.Cut(pair, "=")
				if !found {
					return fmt.Errorf(`%s is not K=V; write ["region=eu"] or { region = "eu" }`, fault.Quote(pair))
				}
				if err := add(name, text); err != nil {
					return err
				}
			}
			return nil
		},
	}
}
