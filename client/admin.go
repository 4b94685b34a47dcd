package client

import (
	"iter"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
)

// Admin manages topics, groups, schedules and dead letters.
type Admin struct{ api *adminclient.Client }

// Admin returns the client's administrative calls.
func (c *Client) Admin() Admin { return Admin{c.api} }

// paged yields the items of each page, until fetch names no next page. An error ends the list.
func paged[Wire, Item any](fetch func(page string) (_ []Wire, next string, _ error), convert func(Wire) Item) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for page := ""; ; {
			items, next, err := fetch(page)
			if err != nil {
				var none Item
				yield(none, public(err))
				return
			}
			for _, item := range items {
				if !yield(convert(item), nil) {
					return
				}
			}
			if page = next; page == "" {
				return
			}
		}
	}
}

// lastName is the next page of a list in name order.
func lastName[Wire interface{ GetName() string }](items []Wire) string {
	if len(items) == 0 {
		return ""
	}
	return items[len(items)-1].GetName()
}

// optional converts a setting that may be unset.
func optional[From, To any](value *From, convert func(From) To) *To {
	if value == nil {
		return nil
	}
	return new(convert(*value))
}

func duration(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
