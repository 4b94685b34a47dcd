package filter

import (
	"github.com/ferrymq/ferry/internal/limits"
)

// Cache holds parsed SQL filters. Its zero value is empty, and it has no lock.
type Cache struct {
	parsed map[string]*SQL
	// bytes is the total length of the filters' text.
	bytes int
}

// Parse is ParseSQL, but returns nil for an empty expression.
func (c *Cache) Parse(expression string) (*SQL, error) {
	// One group's filters always fit, since a poll may test them all on each message.
	const cached, cachedBytes = 256, limits.Filters * limits.SQLBytes
	if condition := c.parsed[expression]; condition != nil || expression == "" {
		return condition, nil
	}
	if c.parsed == nil || len(c.parsed) == cached || c.bytes+len(expression) > cachedBytes {
		*c = Cache{parsed: make(map[string]*SQL)}
	}
	condition, err := ParseSQL(expression)
	if err == nil {
		c.parsed[expression], c.bytes = condition, c.bytes+len(expression)
	}
	return condition, err
}
