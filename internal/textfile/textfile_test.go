package textfile

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for raw, want := range map[string]string{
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
		if got, err := Decode([]byte(raw), nil); err != nil || string(got) != want {
			t.Errorf("%q gave %q, %v; want %q", raw, got, err, want)
		}
	}
	for raw, want := range map[string]string{
		"a\ncaf\xe9\n":                  "line 2: this is not UTF-8",
		"\uFEFFa\r\n\r\ncaf\xe9":        "line 3: this is not UTF-8",
		"a\x00b\x00":                    "line 1: this is not UTF-8 text, since it holds a zero byte",
		"\xff\xfe\x00\x00a\x00\x00\x00": "zero byte",
		"PK\x03\x04\x14\x00":            "zero byte",
	} {
		if got, err := Decode([]byte(raw), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestANamedEncoding(t *testing.T) {
	for _, c := range []struct{ name, raw, want string }{
		{"gbk", "a\r\n\xb6\xa9\xb5\xa5", "a\r\n订单"},
		{"Windows-1252", "caf\xe9 \x80", "café €"},
		{"gbk", "\uFEFFé", "é"},
		{"utf-16le", "a\x00", "a"},
		{"gbk", "a\n\xb6", "line 2: this is not in the encoding"},
		{"utf-8", "a\ncaf\xe9", "line 2: this is not UTF-8"},
		{"excel", "", `"excel" is no known encoding`},
	} {
		named, err := ParseEncoding(c.name)
		var got []byte
		if err == nil {
			got, err = Decode([]byte(c.raw), named)
		}
		if err == nil && string(got) != c.want || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%q as %s gave %q, %v; want %q", c.raw, c.name, got, err, c.want)
		}
	}
}
