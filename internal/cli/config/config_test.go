package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

// resolve returns each flag's value once all three sources have been applied.
func resolve(args []string, env map[string]string, file string) (string, error) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	name, peer := set.String("name", "default", ""), set.String("peer-listen", "default", "")
	size, insecure := set.Int("size", 0, ""), set.Bool("insecure", false, "")
	if err := set.Parse(args); err != nil {
		return "", err
	}
	var flags []*pflag.Flag
	set.VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag) })
	if err := ApplyEnv(flags, func(name string) string { return env[name] }); err != nil {
		return "", err
	}
	err := ApplyTOML(flags, []byte(file))
	return fmt.Sprint(*name, " ", *peer, " ", *size, *insecure), err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	const file = "name = 'file'\npeer_listen = 'file'\nsize = 7\ninsecure = true\n"
	env := map[string]string{"FERRY_NAME": "env", "FERRY_PEER_LISTEN": "env", "FERRY_SIZE": ""}
	for _, test := range []struct {
		args       []string
		env        map[string]string
		file, want string
	}{
		{nil, nil, "", "default default 0 false"},
		{nil, nil, file, "file file 7 true"},
		{nil, nil, "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n\r\n"), "file file 7 true"},
		{nil, env, file, "env env 7 true"},
		{[]string{"--name=flag", "--insecure=false"}, env, file, "flag env 7 false"},
	} {
		if got, err := resolve(test.args, test.env, test.file); err != nil || got != test.want {
			t.Errorf("%+v gave %q, %v", test, got, err)
		}
	}
}

func TestEveryFormGivesTheSameSettings(t *testing.T) {
	const clean = "name = 'a; b # é'\npeer-listen = \"c;\"\nsize = 7\ninsecure = true\n"
	edited := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	inUTF16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(edited("\n", "\r\n"))
	for form, file := range map[string]string{
		"clean": clean, "BOM": "\uFEFF" + clean, "UTF-16": inUTF16, "CRLF": edited("\n", "\r\n"), "CR": edited("\n", "\r"),
		"blank lines":       "\n" + edited("\n", "\n \t\n"),
		"keys in any case":  edited("name", "Name", "peer-listen", "PEER_LISTEN"),
		"comments":          "# Ferry, node 1\n" + edited("\n", " # it's so\n"),
		"values as text":    edited("7", `"7"`, "true", `"TRUE"`),
		"a string of lines": edited(`"c;"`, "\"\"\"\nc;\"\"\""),
	} {
		if got, err := resolve(nil, nil, file); err != nil || got != "a; b # é c; 7 true" {
			t.Errorf("%s gave %q, %v", form, got, err)
		}
	}
}

func TestErrorsNameTheirSource(t *testing.T) {
	for file, want := range map[string]string{
		"label = 'a'":                          `unknown key "label"; the keys are insecure, name, peer-listen, size`,
		"[node]\nname = 'a'":                   `unknown key "node"`,
		"size = 1\nname = a":                   "line 2: ",
		"name = ['a']":                         "key name: give one string",
		"insecure = 'perhaps'":                 `key insecure: "perhaps" is neither true nor false`,
		"peer-listen = 'a'\npeer_listen = 'b'": "peer-listen and peer_listen are the same key",
		"size = 1\nsize = 2":                   "size",
		"size = 1\r\n\r\nSize = 2":             "line 3: size and Size are the same key",
		"insecrue\nsize = 1":                   "line 1: ",
		"size = 1;":                            "line 1: ",
		"\n\nsize = 1\n'lisen' = 2":            `line 4: unknown key "lisen"`,
		"size = 1\n\n[node]\nname = 'a'":       `line 3: unknown key "node"`,
		"name = 'a'\nsize = 'big'":             "line 2: key size: ",
		"size = 1; name = 'a'":                 "line 1: ",
		"size = 1\nname = “a”":                 "line 2: ",
		"size = 1\nname = 'caf\xe9'":           "line 2: this is not UTF-8",
		"insecure\nsize = 1":                   "line 1: ",
		"--name a\nsize = 1":                   "line 1: ",
		"naem: a\nsize = 1":                    "line 1: ",
		"not a config file":                    "line 1: ",
		"size = 1\nstray words":                "line 2: ",
	} {
		if _, err := resolve(nil, nil, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", file, err, want)
		}
	}
	if _, err := resolve(nil, map[string]string{"FERRY_SIZE": "big"}, ""); err == nil || !strings.HasPrefix(err.Error(), "FERRY_SIZE: ") {
		t.Errorf("a bad variable gave %v", err)
	}
}
