package filter

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestTags(t *testing.T) {
	for expression, want := range map[string][]uint64{
		"": nil, " * ": nil, "a || *": nil,
		"a": {Hash("a")}, " a||b c || ": {Hash("a"), Hash("b c")},
		strings.Repeat("a||", limits.FilterTags): slices.Repeat([]uint64{Hash("a")}, limits.FilterTags),
	} {
		if got, err := Tags(expression); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %v, %v; want %v", expression, got, err, want)
		}
	}
	for _, expression := range []string{"||", "a|b", "a|||b", strings.Repeat("a||", limits.FilterTags) + "a"} {
		if got, err := Tags(expression); fault.CodeOf(err) != apipb.Code_ILLEGAL_FILTER {
			t.Errorf("%q gave %v, %v", expression, got, err)
		}
	}
}

// Indexes on disk hold these values. The second is XXH64's published one.
func TestHashNeverChanges(t *testing.T) {
	if Hash("") != 0 || Hash("a") != 0xd24ec4f1a98c6e5b {
		t.Fatalf("got %x and %x", Hash(""), Hash("a"))
	}
}

func TestAFilterTakesJustItsTags(t *testing.T) {
	for _, count := range []int{1, 128, 129, limits.FilterTags} {
		var tags []string
		for i := range count {
			tags = append(tags, strconv.Itoa(i))
		}
		selection, err := Of(&apipb.ReceiveRequest{TagFilter: strings.Join(tags, "||")})
		if err != nil {
			t.Fatal(err)
		}
		for i := range count + 10 {
			if TakesTag(selection, TagHash(strconv.Itoa(i))) != (i < count) {
				t.Fatalf("a filter of %d tags is wrong about tag %d", count, i)
			}
		}
	}
}
