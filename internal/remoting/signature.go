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

// SignedWith reports whether a request's signature was made with a secret. Java signs the token, and Go does not.
func (f *Frame) SignedWith(secret string) bool {
	given := []byte(f.Fields.Get(FieldSignature))
	if hmac.Equal(given, []byte(signature(f, secret, FieldSignature))) {
		return true
	}
	return f.Fields.Get(FieldSecurityToken) != "" && hmac.Equal(given, []byte(signature(f, secret, FieldSecurityToken)))
}

// signature covers the values of the fields, in the order of their names, and then the body.
func signature(request *Frame, secret, without string) string {
	var room [24]Field
	sorted := append(room[:0], request.Fields...)
	slices.SortStableFunc(sorted, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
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
