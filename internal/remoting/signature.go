package remoting

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"slices"
	"strings"
)

// Credentials are a user's name and secret.
type Credentials struct {
	AccessKey, Secret string
	// Token is optional.
	Token string
}

// Sign adds the credentials' fields to a request, as Java does. Nothing may change it afterwards but its opaque and flag.
func (c Credentials) Sign(request *Frame) {
	request.Fields.Set(FieldAccessKey, c.AccessKey)
	if c.Token != "" {
		request.Fields.Set(FieldSecurityToken, c.Token)
	}
	request.Fields.Set(FieldSignature, signature(request, c.Secret, FieldSignature))
}

// SignedWith reports whether a request's signature was made with a secret.
func (f *Frame) SignedWith(secret string) bool {
	given := []byte(f.Fields.Get(FieldSignature))
	// Go does not sign the token. Java up to 4.9.3 does not sign the last field.
	for _, without := range [...]string{FieldSignature, FieldSecurityToken, "_UNIQUE_KEY_QUERY"} {
		if f.Fields.Get(without) != "" && hmac.Equal(given, []byte(signature(f, secret, without))) {
			return true
		}
	}
	return false
}

// signature covers the values of the fields, in the order of their names, and then the body.
func signature(request *Frame, secret, without string) string {
	var room [24]Field
	sorted := append(room[:0], request.Fields...)
	slices.SortStableFunc(sorted, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	// Java's binary header repeats the fields that it signed. The first of each is the one that is read.
	sorted = slices.CompactFunc(sorted, func(a, b Field) bool { return a.Name == b.Name })
	values := make([]byte, 0, 512)
	for _, field := range sorted {
		if field.Name != FieldSignature && field.Name != without {
			values = append(values, field.Value...)
		}
	}
	mac := hmac.New(sha1.New, []byte(secret))
	mac.Write(values)
	mac.Write(request.Body)
	return base64.StdEncoding.EncodeToString(mac.Sum(values[:0]))
}
