package cmdutil

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// ReadSecret never quotes the path, in case it was given the secret instead.
func ReadSecret(flag, path string) (string, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(file, 4*access.LongestSecret))
		_ = file.Close() // It was only read.
	}
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return "", fmt.Errorf("cannot read the file that --%s names: %w", flag, failure.Err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF"))
	if err != nil || secret == "" || strings.ContainsAny(secret, " \n\x00") {
		return "", fmt.Errorf("the file that --%s names must hold a secret and nothing else, as UTF-8", flag)
	}
	return secret, nil
}

const SecretOutUsage = "write the new secret to this `FILE`, readable by you alone, and do not print it"

// SaveSecret moves a new secret to a file, if one is named. Should that fail, the
// secret stays to be printed, since it cannot be had again.
func SaveSecret(user *apipb.User, path string) error {
	if path == "" {
		return nil
	}
	if err := disk.WriteFileAtomic(path, []byte(user.Secret+"\n")); err != nil {
		return fmt.Errorf("the secret is set, and was printed since it could not be saved: %w", err)
	}
	user.Secret = ""
	return nil
}
