package stats

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

func TestASearchByPrefixesFindsAllThatGrantsCoverAndLooksAtLittleElse(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) (text string) {
		for range 1 + random.IntN(3) {
			text += string(letters[random.IntN(len(letters))])
		}
		return text
	}
	var byName btree.Map[string, string]
	for range 200 {
		name := []string{"", limits.DeadLetterPrefix, "z"}[random.IntN(3)] + word("ab")
		byName.Set(name, name)
	}
	for range 300 {
		scope := &apipb.Scope{}
		for range random.IntN(4) {
			right := []apipb.Right{apipb.Right_RIGHT_CONSUME, apipb.Right_RIGHT_ADMIN}[random.IntN(2)]
			scope.Grants = append(scope.Grants, &apipb.Grant{Right: right, Topics: word("aab*"), Groups: word("abb*")})
		}
		caller, first := access.InScope(scope), []string{"", word("ab")}[random.IntN(2)]
		search := func(prefixes []string, sees func(string) bool) {
			looks := func(name string) bool {
				if name[0] == 'z' && !slices.Contains(prefixes, "") {
					t.Fatalf("%v led to a look at %s", scope, name)
				}
				return sees(name)
			}
			got := slices.Collect(rowsOf(&byName, prefixes, looks, func(name string) string { return name }).from(first, everyone.seesTopic))
			if want := slices.DeleteFunc(byName.Keys(), func(name string) bool { return name < first || !sees(name) }); !slices.Equal(got, want) {
				t.Fatalf("from %q, %v found %v, want %v", first, scope, got, want)
			}
		}
		topics, groups := caller.Prefixes()
		search(topics, caller.SeesTopic)
		search(groups, caller.SeesGroup)
	}
}
