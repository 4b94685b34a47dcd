package access

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounds on users.
const (
	Users         = 10_000
	GrantsPerUser = 256
	NameBytes     = 64
	// ShortestSecret and LongestSecret bound a secret that an operator supplies.
	ShortestSecret = 16
	LongestSecret  = 256
	// UsersInPage keeps a page within the reply limit even if every user has the most grants.
	UsersInPage = 50

	patternBytes = 127
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func madeOf(text, characters string, longest int) bool {
	return text != "" && len(text) <= longest && strings.Trim(text, characters) == ""
}

// CheckName refuses a name that no user may have. Other characters would break
// a signature's header, or HTTP's Basic scheme.
func CheckName(name string) error {
	if madeOf(name, alphanumeric+"_-.@", NameBytes) && name[0] != '-' {
		return nil
	}
	return fault.New(apipb.Code_BAD_REQUEST, "user name %s must be 1 to %d letters from a to z, digits and _-.@, and not start with -", fault.Quote(name), NameBytes)
}

// CheckSecret refuses a secret that is easily guessed or mistyped, without quoting it.
func CheckSecret(secret string) error {
	if len(secret) < ShortestSecret || len(secret) > LongestSecret {
		return fault.New(apipb.Code_BAD_REQUEST, "the secret has %d bytes; use %d to %d, or give none and have one made up", len(secret), ShortestSecret, LongestSecret)
	}
	if strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fault.New(apipb.Code_BAD_REQUEST, "the secret holds a space, a control character or one outside ASCII, which clients encode differently; use another")
	}
	return nil
}

// FirstAdministrator is the name of a secured cluster's first user.
const FirstAdministrator = "admin"

// CheckGrant refuses a grant that could match nothing, or that does not state its scope.
func CheckGrant(request *apipb.GrantRequest) error {
	grant := request.Grant
	switch right := grant.GetRight(); {
	case right < apipb.Right_RIGHT_SEND || right > apipb.Right_RIGHT_MONITOR:
		return fault.New(apipb.Code_BAD_REQUEST, "right %d is unknown; use send, consume, admin or monitor", right)
	case right == apipb.Right_RIGHT_MONITOR && grant.Topics+grant.Groups != "":
		return fault.New(apipb.Code_BAD_REQUEST, "a grant to monitor is for the whole cluster; leave out %s", fault.Quote(cmp.Or(grant.Topics, grant.Groups)))
	case right == apipb.Right_RIGHT_MONITOR:
		return nil
	case right == apipb.Right_RIGHT_CONSUME && grant.Groups == "" && !request.Revoke:
		return fault.New(apipb.Code_BAD_REQUEST,
			"a grant to consume needs --group, since a consumer takes its group's messages from the others; name the user's own groups, or '*' for all")
	case right == apipb.Right_RIGHT_SEND && grant.Groups != "":
		return fault.New(apipb.Code_BAD_REQUEST, "a grant to send has nothing to do with groups; leave out %s", fault.Quote(grant.Groups))
	}
	if err := checkPattern(grant.Topics); err != nil || grant.Groups == "" {
		return err
	}
	return checkPattern(grant.Groups)
}

func checkPattern(pattern string) error {
	// Only a namespace may contain dots. A dot elsewhere suggests a regular expression.
	name := pattern[strings.LastIndexByte(pattern, '%')+1:]
	if madeOf(pattern, alphanumeric+"%_-|.*", patternBytes) && !strings.Contains(name, ".") {
		return nil
	}
	return fault.New(apipb.Code_BAD_REQUEST, "pattern %s must be 1 to %d letters from a to z, digits and %%_-|, with * for any run of them, as in 'orders-*'",
		fault.Quote(pattern), patternBytes)
}
