package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/fault"
)

// A kind is a sort of value that a flag takes.
type kind[T any] struct {
	placeholder string
	parse       func(string) (T, error)
}

var (
	duration         = newKind("DURATION", units.ParseDuration)
	positiveDuration = newKind("DURATION", units.ParsePositiveDuration)
	millis           = convert(duration, units.Millis)
	positiveMillis   = convert(positiveDuration, units.Millis)
	moment           = newKind("TIME", units.ParseTime)
	size             = newKind("SIZE", units.ParseSize)
	listenAddress    = newKind("H:P", units.ParseListen)
	remoteAddress    = newKind("H:P", units.ParseAddress)
	folderPath       = newKind("DIR", parsePath)
	filePath         = newKind("FILE", parsePath)
	boolean          = newKind("bool", parseBool)
)

func newKind[T any](placeholder string, parse func(string) (T, error)) kind[T] {
	return kind[T]{placeholder, parse}
}

func convert[From, To any](from kind[From], to func(From) To) kind[To] {
	return newKind(from.placeholder, func(text string) (To, error) {
		value, err := from.parse(text)
		return to(value), err
	})
}

// nonEmpty refuses an empty text, as from an unset variable, which would otherwise
// pass for a flag that was left out.
func nonEmpty(placeholder, complaint string) kind[string] {
	return newKind(placeholder, func(text string) (string, error) {
		if text == "" {
			return "", errors.New(complaint)
		}
		return text, nil
	})
}

// parsePath refuses a tilde that no shell has expanded, which would make a folder of that name.
func parsePath(text string) (string, error) {
	if strings.HasPrefix(text, "~") {
		return "", fmt.Errorf("%s starts with ~, which only a shell expands; give the full path, or put ./ before a name that really starts so", fault.Quote(text))
	}
	return text, nil
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s is neither true nor false", fault.Quote(text))
	}
	return value, nil
}

func number[N int | int32 | int64 | uint32](least, most N) kind[N] {
	return newKind("N", func(text string) (N, error) {
		value, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil || value < int64(least) || value > int64(most) {
			return 0, fmt.Errorf("%s is not a whole number from %d to %d", fault.Quote(text), least, most)
		}
		return N(value), nil
	})
}

func oneOf(choices ...string) kind[string] {
	return newKind("WORD", func(text string) (string, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%s is not one of: %s", fault.Quote(text), strings.Join(choices, ", "))
	})
}

// flag adds a flag. Its default is written as a user would, or is "" for none.
func (k kind[T]) flag(flags *pflag.FlagSet, target *T, name, initial, usage string) {
	value := &flagValue[T]{kind: k, store: func(parsed T) { *target = parsed }}
	if initial != "" {
		if err := value.Set(initial); err != nil {
			panic(fmt.Sprintf("the default of --%s: %v", name, err))
		}
	}
	flags.Var(value, name, usage)
}

// optional adds a flag that leaves its target nil unless it is given.
func (k kind[T]) optional(flags *pflag.FlagSet, target **T, name, usage string) {
	flag := flags.VarPF(&flagValue[T]{kind: k, store: func(parsed T) { *target = &parsed }}, name, "", usage)
	if k.placeholder == boolean.placeholder {
		flag.NoOptDefVal = "true"
	}
}

// flagValue is a kind as pflag wants it.
type flagValue[T any] struct {
	kind  kind[T]
	store func(T)
	text  string
}

func (v *flagValue[T]) Set(text string) error {
	parsed, err := v.kind.parse(text)
	if err == nil {
		v.store(parsed)
		v.text = text
	}
	return err
}

func (v *flagValue[T]) String() string { return v.text }
func (v *flagValue[T]) Type() string   { return v.kind.placeholder }

// ownFlags returns a command's flags, without those it inherits.
func ownFlags(cmd *cobra.Command) []*pflag.Flag {
	var flags []*pflag.Flag
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "help" {
			flags = append(flags, flag)
		}
	})
	return flags
}

// requireChange refuses an update that names nothing to change.
func requireChange(cmd *cobra.Command) error {
	var names []string
	for _, flag := range ownFlags(cmd) {
		if flag.Changed {
			return nil
		}
		names = append(names, "--"+flag.Name)
	}
	return usagef("say what to change: %s", strings.Join(names, ", "))
}
