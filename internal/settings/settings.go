// Package settings names the replicated settings, and reads and writes their values as people
// type them. It has no state.
package settings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// A Setting is one field of apipb.Settings. Set parses whatever Get returns, and Get returns nil
// for an unset field.
type Setting struct {
	Name, Meaning string
	Set           func(text string) error
	Get           func() any
}

// Of returns the settings, which read and write s.
func Of(s *apipb.Settings) []Setting {
	duration := func(name string, field **int64, meaning string) Setting {
		return newSetting(name, meaning, field, units.ParsePositiveMillis, func(ms int64) any { return units.FormatMillis(ms) })
	}
	return []Setting{
		newSetting("auto-create", "make an unknown topic or group on first use", &s.AutoCreate, units.ParseBool, func(on bool) any { return on }),
		duration("max-delay", &s.MaxDelayMs, "the furthest ahead that a message may be due"),
		duration("cancel-memory", &s.CancelMemoryMs, "how long a repeated cancel still gets OK"),
		duration("dedup-window", &s.DedupWindowMs, "how long a repeated send is stored once"),
		newSetting("disk-watermark", "how full the disks may get before sends are refused", &s.DiskWatermarkPercent,
			parsePercent, func(percent uint32) any { return fmt.Sprintf("%d%%", percent) }),
		duration("lite-subscription-timeout", &s.LiteSubscriptionTimeoutMs, "how long a silent client keeps its lite topics"),
		duration("txn-check-after", &s.TxnCheckAfterMs, "the age at which an open transaction is first checked"),
		duration("txn-check-every", &s.TxnCheckEveryMs, "the time between later checks"),
	}
}

func newSetting[T any](name, meaning string, field **T, parse func(string) (T, error), show func(T) any) Setting {
	return Setting{
		Name: name, Meaning: meaning,
		Set: func(text string) error {
			value, err := parse(text)
			*field = &value
			return err
		},
		Get: func() any {
			if *field == nil {
				return nil
			}
			return show(**field)
		},
	}
}

func parsePercent(text string) (uint32, error) {
	return units.ParseNumber[uint32](strings.TrimSuffix(text, "%"), 1, 100)
}

// Names lists the settings.
func Names() (names []string) {
	for _, s := range Of(&apipb.Settings{}) {
		names = append(names, s.Name)
	}
	return names
}

// Find returns a setting by its name, in any case and with _ for -.
func Find(settings *apipb.Settings, name string) (Setting, error) {
	position := slices.Index(Names(), strings.ToLower(strings.ReplaceAll(name, "_", "-")))
	if position < 0 {
		return Setting{}, fmt.Errorf("unknown setting %s; the settings are %s", fault.Quote(name), strings.Join(Names(), ", "))
	}
	return Of(settings)[position], nil
}

// Shown is Of, with the value that only an answer has.
func Shown(s *apipb.Settings) []Setting {
	if s.DedupHeldMs == nil {
		return Of(s)
	}
	return append(Of(s), Setting{Name: "dedup-held", Meaning: "how much of dedup-window holds now", Get: func() any { return units.FormatAge(*s.DedupHeldMs) }})
}

// Values returns each setting's value by its name.
func Values(settings []Setting) map[string]any {
	values := map[string]any{}
	for _, s := range settings {
		values[s.Name] = s.Get()
	}
	return values
}
