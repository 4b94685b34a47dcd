// Package flagtype defines typed command-line flags. A type's parser also serves environment
// variables and the config file, so every source takes the same forms.
package flagtype

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/units"
)

// A Type is a parser of flag values, with the placeholder that help shows for them.
type Type[T any] struct {
	placeholder string
	Parse       func(string) (T, error)
}

// AddressList is the placeholder of a list of addresses, which a config file may give as an array.
const AddressList = "H:P,..."

// The types that several commands use.
var (
	Duration         = New("DURATION", units.ParseDuration)
	PositiveDuration = New("DURATION", units.ParsePositiveDuration)
	Millis           = New("DURATION", units.ParseMillis)
	PositiveMillis   = New("DURATION", units.ParsePositiveMillis)
	Time             = New("TIME", units.ParseTime)
	Size             = New("SIZE", units.ParseSize)
	ListenAddress    = New("H:P", units.ParseListen)
	RemoteAddress    = New("H:P", units.ParseAddress)
	DirPath          = New("DIR", parsePath)
	FilePath         = New("FILE", parsePath)
	InputPath        = NonEmpty("FILE", "the name is empty; give a file, or - for stdin")
	MessageKey       = NonEmpty("KEY", "the key is empty; give one that a message was sent with")
	Bool             = New("bool", units.ParseBool)
)

// New returns a Type.
func New[T any](placeholder string, parse func(string) (T, error)) Type[T] {
	return Type[T]{placeholder, parse}
}

// Convert returns a Type that parses as from does, and then converts the value.
func Convert[From, To any](from Type[From], to func(From) To) Type[To] {
	return New(from.placeholder, func(text string) (To, error) {
		value, err := from.Parse(text)
		return to(value), err
	})
}

// Text takes any text, even an empty one.
func Text(placeholder string) Type[string] {
	return New(placeholder, func(text string) (string, error) { return text, nil })
}

// NonEmpty rejects an empty value, as from an unset shell variable, which would otherwise look
// like an omitted flag.
func NonEmpty(placeholder, errorText string) Type[string] {
	return New(placeholder, func(text string) (string, error) {
		if text == "" {
			return "", errors.New(errorText)
		}
		return text, nil
	})
}

// parsePath rejects a leading tilde that no shell has expanded, which would create a folder named
// "~".
func parsePath(text string) (string, error) {
	if strings.HasPrefix(text, "~") {
		return "", fmt.Errorf("%s starts with ~, which only a shell expands; give the full path, or put ./ before a name that really starts so", fault.Quote(text))
	}
	return text, nil
}

// Number takes a whole number within inclusive bounds.
func Number[N int | int32 | int64 | uint32](atLeast, atMost N) Type[N] {
	return New("N", func(text string) (N, error) { return units.ParseNumber(text, atLeast, atMost) })
}

// OneOf takes one of some lower-case words, in any case.
func OneOf(choices ...string) Type[string] {
	return New("WORD", func(text string) (string, error) { return units.ParseChoice(text, choices...) })
}

// Var adds a flag. The default is in the form that a user would type, or "" for none.
func (t Type[T]) Var(flags *pflag.FlagSet, target *T, name, defaultValue, usage string) {
	value := &flagValue[T]{typ: t, store: func(parsed T) { *target = parsed }}
	if defaultValue != "" {
		if err := value.Set(defaultValue); err != nil {
			panic(fmt.Sprintf("the default of --%s: %v", name, err))
		}
	}
	flags.Var(value, name, usage)
}

// OptionalVar adds a flag that leaves its target nil unless it is given.
func (t Type[T]) OptionalVar(flags *pflag.FlagSet, target **T, name, usage string) {
	flag := flags.VarPF(&flagValue[T]{typ: t, store: func(parsed T) { *target = &parsed }}, name, "", usage)
	if t.placeholder == Bool.placeholder {
		flag.NoOptDefVal = "true"
	}
}

// flagValue adapts a Type to pflag.Value.
type flagValue[T any] struct {
	typ   Type[T]
	store func(T)
	text  string
}

func (v *flagValue[T]) Set(text string) error {
	parsed, err := v.typ.Parse(text)
	if err == nil {
		v.store(parsed)
		v.text = text
	}
	return err
}

func (v *flagValue[T]) String() string { return v.text }
func (v *flagValue[T]) Type() string   { return v.typ.placeholder }

// Explain returns the error to show for a value that flag's parser rejected with err. It replaces
// strconv's error, which pflag's own booleans return, with that of Bool.
func Explain(flag *pflag.Flag, text string, err error) error {
	if flag.Value.Type() == Bool.placeholder {
		_, err = units.ParseBool(text)
	}
	return err
}
