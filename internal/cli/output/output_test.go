package output

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func printed(t interface{ Fatal(...any) }, write func(*Printer)) string {
	var text strings.Builder
	printer := New(&text)
	write(printer)
	if err := printer.Flush(); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" 日本 \ �`: `plain "é" 日本 \ �`,
		"\x1b[2J":          `\x1b[2J`,
		"a\r\n\tb":         `a\r\n\tb`,
		"\x7f\u009b\u202e": `\x7f\u009b\u202e`,
		"cut \xe6\x97":     `cut \xe6\x97`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
	if got := EscapeLines("a\x07\nb"); got != "a\\a\nb" {
		t.Errorf("EscapeLines gave %q", got)
	}
}

func TestJSONIsVisibleAndExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text") + "\x7f\u009b\u202e\U000e0001"
		line := strings.TrimSuffix(printed(t, func(p *Printer) { p.JSON(text) }), "\n")
		if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("%q holds a control character", line)
		}
		var back string
		if err := json.Unmarshal([]byte(line), &back); err != nil || back != text {
			t.Fatalf("%s came back as %q, %v", line, back, err)
		}
	})
}

func TestTableKeepsItsColumnsAcrossPages(t *testing.T) {
	got := printed(t, func(p *Printer) {
		p.Table("NEVER", "SHOWN").Print()
		table := p.Table("NAME", "N", "BODY")
		table.Row("órders", 10, "a\nb")
		table.Print()
		table.Row("x", "", "c")
		table.Print()
	})
	if want := "NAME    N   BODY\nórders  10  a\\nb\nx       -   c\n"; got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}

func TestTableAlignsWideAndCombiningCharacters(t *testing.T) {
	got := printed(t, func(p *Printer) {
		table := p.Table("TAG", "N")
		table.Row("日本語", 1)
		table.Row("e\u0301", 2)
		table.Row("±", 3) // Its width is ambiguous, and must not follow the locale.
		table.Print()
	})
	if want := "TAG     N\n日本語  1\ne\u0301       2\n±       3\n"; got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}

func TestFlushReportsAFailedWrite(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	printer := New(writer)
	printer.Linef("lost")
	if err := printer.Flush(); !errors.Is(err, io.ErrClosedPipe) {
		t.Fatalf("got %v", err)
	}
}
