package views

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/units"
)

// User is a user and its grants. It has a secret only when that was just generated.
type User struct {
	Name      string  `json:"name"`
	AccessKey string  `json:"access_key"`
	Grants    []Grant `json:"grants"`
	Created   string  `json:"created"`
	SecretSet string  `json:"secret_set"`
	// GraceUntil is when the previous secret stops working.
	GraceUntil string `json:"grace_until,omitempty"`
	Secret     string `json:"secret,omitempty"`

	grantsText string
}

// Grant is a right over the topics and groups that match its patterns.
type Grant struct {
	Right  string `json:"right"`
	Topics string `json:"topics"`
	Groups string `json:"groups"`
}

// NewUser converts from the admin API.
func NewUser(user *apipb.User) User {
	view := User{
		Name: user.Name, AccessKey: user.Name, Grants: []Grant{}, Secret: user.Secret,
		Created: units.FormatTime(user.CreatedMs), SecretSet: units.FormatTime(user.SecretMs), grantsText: "nothing",
	}
	if user.GraceUntilMs != nil {
		view.GraceUntil = units.FormatTime(*user.GraceUntilMs)
	}
	var texts []string
	for _, grant := range user.Grants {
		view.Grants = append(view.Grants, Grant{access.Word(grant.Right), grant.Topics, grant.Groups})
		texts = append(texts, access.Spell(grant))
		view.grantsText = strings.Join(texts, ", ")
	}
	return view
}

// Cells returns its row in a table.
func (u User) Cells() []any { return []any{u.Name, u.SecretSet, u.GrantsText()} }

// GrantsText says what the user may do, in the words of `ferry user grant`.
func (u User) GrantsText() string { return u.grantsText }

var rights = map[string]apipb.Right{
	"send": apipb.Right_RIGHT_SEND, "consume": apipb.Right_RIGHT_CONSUME, "admin": apipb.Right_RIGHT_ADMIN, "monitor": apipb.Right_RIGHT_MONITOR,
}

// ParseRight reads a right's name, in any case.
func ParseRight(text string) (apipb.Right, error) {
	right, known := rights[strings.ToLower(text)]
	if !known {
		return 0, fmt.Errorf("%s is not a right; use send, consume, admin or monitor", fault.Quote(text))
	}
	return right, nil
}
