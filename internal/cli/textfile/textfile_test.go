package textfile

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                         "",
		"é\n":                      "é\n",
		"\uFEFFé\r\n":              "é\r\n",
		"\xff\xfe\xe9\x00\n\x00":   "é\n",
		"\xfe\xff\x00\xe9\x00\n":   "é\n",
		"\xff\xfe\x3d\xd8\x00\xde": "😀",
		"a\rb\r\rc":                "a\nb\n\nc",
		"a\r\r\nb":                 "a\r\r\nb",
		"body\n\"50%\r100%\"\n":    "body\n\"50%\r100%\"\n",
		"\xff\xfea\x00\r\x00b\x00": "a\nb",
	} {
		if got, err := Decode([]byte(saved)); err != nil || string(got) != want {
			t.Errorf("%q gave %q, %v; want %q", saved, got, err, want)
		}
	}
	for saved, want := range map[string]string{
		"a\ncaf\xe9\n":                  "line 2: this is not UTF-8",
		"\uFEFFa\r\n\r\ncaf\xe9":        "line 3: this is not UTF-8",
		"a\x00b\x00":                    "line 1: this is not UTF-8 text, since it holds a zero byte",
		"\xff\xfe\x00\x00a\x00\x00\x00": "zero byte",
		"PK\x03\x04\x14\x00":            "zero byte",
	} {
		if got, err := Decode([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %q", saved, got, err, want)
		}
	}
}
