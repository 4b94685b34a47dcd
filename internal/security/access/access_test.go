package access

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func words(letters string, longest int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < longest; i++ {
		for _, letter := range letters {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

func TestPatternsAgreeWithRegularExpressions(t *testing.T) {
	for _, pattern := range words("ab*", 5) {
		model := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$")
		for _, name := range words("ab", 5) {
			if got := matches(pattern, name); got != model.MatchString(name) {
				t.Fatalf("%q against %q gave %t", pattern, name, got)
			}
		}
		if matches(pattern, Everything) != (pattern == Everything) {
			t.Fatalf("%q is taken for everything", pattern)
		}
	}
}

func TestEachClientsSpellingOfASignature(t *testing.T) {
	// RFC 2202's second case.
	const date, secret, sum = "what do ya want for nothing?", "Jefe", "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"
	for fields, want := range map[string]bool{
		"Credential=shop, SignedHeaders=x-mq-date-time, Signature=" + sum:                  true,
		"Credential=shop, SignedHeaders=x-mq-date-time, Signature=" + strings.ToUpper(sum): true,
		"Credential=shop//Rocketmq,SignedHeaders=x-mq-date-time,Signature=" + sum:          true,
		"Credential=shop, Signature=" + sum[:38]:                                           false,
		"Credential=shop, Signature=" + sum + "z":                                          false,
		"Credential=shop, Signature=":                                                      false,
	} {
		ctx := peer.NewContext(context.Background(), &peer.Peer{AuthInfo: credentials.TLSInfo{}})
		shown := credentialOf(metadata.NewIncomingContext(ctx, metadata.Pairs(authorizationHeader, scheme+fields, dateHeader, date)))
		if shown.key != "shop" || shown.proves(secret) != want || shown.proves("other") {
			t.Errorf("%s was read as %+v", fields, shown)
		}
	}
}

func TestLimits(t *testing.T) {
	pattern := func(text string) error {
		return CheckGrant(&apipb.GrantRequest{Grant: &apipb.Grant{Right: apipb.Right_RIGHT_SEND, Topics: text}})
	}
	for _, c := range []struct {
		check        func(string) error
		fits, spills int
	}{{CheckName, NameBytes, NameBytes + 1}, {CheckSecret, LongestSecret, LongestSecret + 1}, {CheckSecret, ShortestSecret, ShortestSecret - 1}, {pattern, patternBytes, patternBytes + 1}} {
		if err := c.check(strings.Repeat("a", c.fits)); err != nil {
			t.Error(err)
		}
		if err := c.check(strings.Repeat("a", c.spills)); err == nil || !strings.Contains(err.Error(), fmt.Sprint(c.fits)) {
			t.Errorf("%d bytes gave %v", c.spills, err)
		}
		if c.check(strings.Repeat("a", 10)+" "+strings.Repeat("a", 10)) == nil {
			t.Error("a space was taken")
		}
	}
	var grants []*apipb.Grant
	for i := range GrantsPerUser + 1 {
		more, err := ChangeGrants(grants, &apipb.GrantRequest{Grant: &apipb.Grant{Right: apipb.Right_RIGHT_SEND, Topics: fmt.Sprint(i)}})
		if grants = more; (fault.CodeOf(err) == apipb.Code_LIMIT_REACHED) != (i == GrantsPerUser) {
			t.Fatalf("grant %d gave %v", i+1, err)
		}
	}
}

func TestARevokeTakesOnlyWhatItNames(t *testing.T) {
	var grants []*apipb.Grant
	for _, step := range []struct {
		revoke       bool
		groups, want string
	}{
		{false, "a", "consume t --group a"},
		{false, "a", "consume t --group a"},
		{false, "", "consume t --group a, consume t --group '*'"},
		{false, "b*", "consume t --group a, consume t --group '*', consume t --group 'b*'"},
		{true, "a", "consume t --group '*', consume t --group 'b*'"},
		{true, "", ""},
	} {
		var err error
		grants, err = ChangeGrants(grants, &apipb.GrantRequest{Revoke: step.revoke, Grant: &apipb.Grant{Right: apipb.Right_RIGHT_CONSUME, Topics: "t", Groups: step.groups}})
		var spelled []string
		for _, grant := range grants {
			spelled = append(spelled, Spell(grant))
		}
		if got := strings.Join(spelled, ", "); err != nil || got != step.want {
			t.Fatalf("%+v left %q, %v", step, got, err)
		}
	}
}
