package report

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// listItems is how much of a long list the evidence keeps.
const listItems = 4

// abridge shortens a request or a reply. Of a long list, such as a batch, it keeps
// first the items that the anomaly's message names.
func abridge(value any, message string) any {
	text, err := asJSON(value)
	if err != nil {
		return clip(fmt.Sprintf("%+v", value), textBytes)
	}
	if len(text) <= textBytes {
		return value
	}
	var tree any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&tree) != nil {
		return clip(text, textBytes)
	}
	return prune(tree, strings.FieldsFunc(message, func(r rune) bool { return strings.ContainsRune(` ,;"`, r) }))
}

func prune(tree any, words []string) any {
	switch node := tree.(type) {
	case string:
		return clip(node, textBytes)
	case map[string]any:
		for key, value := range node {
			node[key] = prune(value, words)
		}
	case []any:
		kept := slices.DeleteFunc(slices.Clone(node), func(item any) bool { return !named(item, words) })
		if len(kept) == 0 || len(node) <= listItems {
			kept = node
		}
		kept = kept[:min(len(kept), listItems)]
		for i, item := range kept {
			kept[i] = prune(item, words)
		}
		if left := len(node) - len(kept); left > 0 {
			return append(kept, fmt.Sprintf("… (%d others)", left))
		}
	}
	return tree
}

// named reports whether any text in a tree is one of the words.
func named(tree any, words []string) bool {
	var children []any
	switch node := tree.(type) {
	case string:
		return slices.Contains(words, node)
	case map[string]any:
		children = slices.Collect(maps.Values(node))
	case []any:
		children = node
	}
	return slices.ContainsFunc(children, func(child any) bool { return named(child, words) })
}
