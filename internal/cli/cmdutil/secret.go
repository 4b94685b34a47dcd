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

// ReadSecret reads a secret from the file that a flag names. Errors never quote the path, in case
// the user passed the secret itself.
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

// SecretOutUsage is the help text of --secret-out.
const SecretOutUsage = "write the new secret to this `FILE`, readable by you alone, and do not print it"

// SaveSecret writes a new secret to path, if one is given, and clears it from user. On failure the
// secret stays in user to be printed, since it cannot be fetched again.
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
