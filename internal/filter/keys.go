package filter

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
)

// KeyToken stands for a message key in the timer store. A short key stands for
// itself, so that keys in sequence lie together on disk. A long one is hashed so
// that nobody can make two collide, and is marked by a byte that no other token has.
// So is a classic client's key that holds that byte, or the zero which ends a token on disk.
func KeyToken(key string) string {
	const longest = 40
	if len(key) <= longest && !strings.ContainsAny(key, "\x00\x01") {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return "\x01" + base64.RawURLEncoding.EncodeToString(sum[:18])
}

// KeyTokens returns the tokens of some keys, once each.
func KeyTokens(keys []string) (tokens []string) {
	for _, key := range keys {
		tokens = append(tokens, KeyToken(key))
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}
