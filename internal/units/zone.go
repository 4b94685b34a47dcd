package units

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // A container may have no zone database.

	"github.com/ferrymq/ferry/internal/fault"
)

// An offset may be followed by the zone's name, as Go, Java and JavaScript write it.
var zoneOffset = regexp.MustCompile(`(?i)^(?:UTC|GMT)? ?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?(?: [a-z]+| [+-]\d+| ?\(.*\)|\[.*\])?$`)

// namedZones caches loaded zones, so that each line of a file does not read the zone database.
var namedZones sync.Map

// ParseZone reads UTC, an offset, a name such as Europe/Berlin, or "local" for this
// machine's zone. It refuses abbreviations, since CST and IST each stand for several.
func ParseZone(text string) (*time.Location, error) {
	text = singleSpaced(text)
	if offset := zoneOffset.FindStringSubmatch(text); offset != nil {
		hours, _ := strconv.Atoi(offset[1] + offset[2])
		minutes, _ := strconv.Atoi(offset[1] + "0" + offset[3])
		return time.FixedZone(text, 3600*hours+60*minutes), nil
	}
	switch strings.ToUpper(text) {
	case "Z", "UTC", "GMT":
		return time.UTC, nil
	case "LOCAL":
		return time.Local, nil
	}
	if zone, known := namedZones.Load(text); known {
		return zone.(*time.Location), nil
	}
	if zone, err := time.LoadLocation(text); err == nil && strings.Contains(text, "/") {
		namedZones.Store(text, zone)
		return zone, nil
	}
	return nil, fmt.Errorf("%s is no zone that means one thing everywhere; give UTC, an offset such as +02:00, or a name such as Europe/Berlin", fault.Quote(text))
}

// resolveWallTime interprets wall's date and clock in zone. It fails if a daylight-saving change
// skips or repeats that time.
func resolveWallTime(wall time.Time, zone *time.Location) (time.Time, error) {
	var instants []time.Time
	for _, near := range []time.Time{wall.Add(-day), wall.Add(day)} {
		_, offset := near.In(zone).Zone()
		instant := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := instant.Zone(); actual == offset && !slices.ContainsFunc(instants, instant.Equal) {
			instants = append(instants, instant)
		}
	}
	switch len(instants) {
	case 0:
		return wall, fmt.Errorf("is one that the clocks skip in %s; choose another", zone)
	case 1:
		return instants[0], nil
	}
	return wall, fmt.Errorf("comes twice in %s, as the clocks go back; give its offset, %s or %s", zone, instants[0].Format("-07:00"), instants[1].Format("-07:00"))
}
