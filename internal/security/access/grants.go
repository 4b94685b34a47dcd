package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Everything is the pattern that matches every name. Used as a name, it is matched only by
// that pattern.
const Everything = "*"

// matches reports whether name is pattern, with any text in place of each star.
func matches(pattern, name string) bool {
	if name == Everything || len(name) > patternBytes {
		return pattern == Everything
	}
	first, pattern, starred := strings.Cut(pattern, "*")
	name, found := strings.CutPrefix(name, first)
	if !found || !starred {
		return found && name == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(name, part)
		}
		if _, name, found = strings.Cut(name, part); !found {
			return false
		}
		pattern = rest
	}
}

// Word returns a right's name on the command line.
func Word(right apipb.Right) string {
	return strings.ToLower(strings.TrimPrefix(right.String(), "RIGHT_"))
}

// Spell returns a grant as `ferry user grant` takes it.
func Spell(grant *apipb.Grant) string {
	text := Word(grant.Right)
	if grant.Topics != "" {
		text += " " + shellWord(grant.Topics)
	}
	if grant.Groups != "" && (grant.Right != apipb.Right_RIGHT_ADMIN || grant.Groups != grant.Topics) {
		text += " --group " + shellWord(grant.Groups)
	}
	return text
}

func shellWord(pattern string) string {
	if strings.ContainsAny(pattern, "*|") {
		return "'" + pattern + "'"
	}
	return pattern
}

// defaultGroups returns the group pattern for a grant that names none.
func defaultGroups(grant *apipb.Grant) string {
	switch grant.Right {
	case apipb.Right_RIGHT_CONSUME: // CheckGrant refuses these, but a log may hold older ones.
		return Everything
	case apipb.Right_RIGHT_ADMIN:
		return grant.Topics
	default:
		return ""
	}
}

// ChangeGrants returns a user's grants after a request that passed CheckGrant. It runs in
// apply, so any change of behaviour needs a new feature level.
func ChangeGrants(grants []*apipb.Grant, request *apipb.GrantRequest) ([]*apipb.Grant, error) {
	asked := request.Grant
	groups := cmp.Or(asked.Groups, defaultGroups(asked))
	same := func(held *apipb.Grant) bool {
		anyGroups := request.Revoke && asked.Groups == ""
		return held.Right == asked.Right && held.Topics == asked.Topics && (anyGroups || held.Groups == groups)
	}
	switch held := slices.ContainsFunc(grants, same); {
	case request.Revoke && !held:
		// Fail, since success would suggest that a wider grant had been narrowed.
		return nil, fault.New(apipb.Code_NOT_FOUND, "user %q has no grant %s; revoke one just as `ferry user list` shows it", request.Name, Spell(asked))
	case request.Revoke:
		return slices.DeleteFunc(slices.Clone(grants), same), nil
	case held:
		return grants, nil
	case len(grants) >= GrantsPerUser:
		return nil, fault.New(apipb.Code_LIMIT_REACHED, "user %q has %d grants, which is the limit; replace several with one pattern", request.Name, len(grants))
	}
	return append(slices.Clip(grants), &apipb.Grant{Right: asked.Right, Topics: asked.Topics, Groups: groups}), nil
}
