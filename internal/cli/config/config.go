// Package config fills in the flags that the command line left out: first from
// FERRY_* variables, then from a TOML file. Every value goes through its flag's
// own parser, so all three sources take the same forms. It has no state.
package config

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/flagtype"
)

// Variable returns the name of a flag's environment variable.
func Variable(flag string) string {
	return "FERRY_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// ApplyEnv sets each unset flag from its environment variable. An empty variable counts as unset.
func ApplyEnv(flags []*pflag.Flag, getenv func(string) string) error {
	for _, flag := range flags {
		if text := getenv(Variable(flag.Name)); text != "" {
			if err := fill(flag, text); err != nil {
				return fmt.Errorf("%s: %w", Variable(flag.Name), err)
			}
		}
	}
	return nil
}

func fill(flag *pflag.Flag, text string) error {
	if flag.Changed {
		return nil
	}
	if err := flag.Value.Set(text); err != nil {
		return flagtype.Explain(flag, text, err)
	}
	flag.Changed = true
	return nil
}
