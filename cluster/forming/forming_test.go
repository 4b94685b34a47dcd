package forming

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// parse reads an answer such as "b cluster=x join=a,b". A node's id and name are its address, its
// list is a,b,c and its view the same, unless the text says otherwise.
func parse(text string) Answer {
	words := strings.Fields(text)
	fields := map[string]string{"id": words[0], "name": words[0], "join": "a,b,c", "view": "a,b,c"}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		fields[key] = value
	}
	if _, down := fields["down"]; down {
		return Answer{Address: words[0], Err: errLost}
	}
	list := func(key string) []string { return strings.Fields(strings.ReplaceAll(fields[key], ",", " ")) }
	answer := &peerpb.SurveyResponse{
		Member: &apipb.Member{Id: fields["id"], Name: fields["name"]}, Join: list("join"), View: list("view"), ClusterId: fields["cluster"],
	}
	for _, id := range list("founders") {
		answer.Founders = append(answer.Founders, &apipb.Member{Id: id})
	}
	return Answer{Address: words[0], SurveyResponse: answer}
}

func TestDecide(t *testing.T) {
	for name, test := range map[string]struct {
		self, answers, calledBy string
		action                  Action
		// says is the step's cluster, or part of its reason.
		says      string
		mostNodes int
	}{
		"all agree":                  {self: "a", answers: "c; a; b", action: Found},
		"alone":                      {self: "a", answers: "a join=a view=a", action: Found},
		"lists spelt differently":    {self: "a", answers: "a; b join=x,y,z; c", action: Found},
		"not the lowest id":          {self: "b", answers: "a; b; c", says: `node "a" to start`},
		"two are silent":             {self: "a", answers: "a; b down; c down", says: "from b (lost) and from c (lost)"},
		"one saw a node since wiped": {self: "a", answers: "a; b view=a0,b,c; c", says: "b to find the same empty nodes"},
		"a longer list":              {self: "a", answers: "a; b join=a,b,c,d view=; c", says: "it has a,b,c,d, and this node a,b,c"},
		"a shorter list":             {self: "a", answers: "a; b join=b,c view=b,c; c", says: "it has b,c, and this node a,b,c"},
		"no list":                    {self: "a", answers: "a; b; c join= view=", says: "c, which runs without --join"},
		"one node twice":             {self: "a", answers: "a; b; c id=b name=b", says: `b and c to be two nodes; both are "b"`},
		"one name twice":             {self: "a", answers: "a; b; c name=a", says: `both are named "a"`},
		"unlisted":                   {self: "0", answers: "a; b; c", says: "it is not one of them"},
		"a cluster calls":            {self: "a", answers: "a; b; c", calledBy: "x", says: "cluster x to stop calling"},

		"a founder":                  {self: "b", answers: "a cluster=x founders=a,b,c; b; c down", action: Follow, says: "x"},
		"a founder's successor":      {self: "b", answers: "a cluster=x founders=a,b0,c; b; c down", action: Ask, says: "x"},
		"a cluster made by commands": {self: "b", answers: "a cluster=x join=; b; c", action: Ask, says: "x"},
		"a longer list than its":     {self: "b", answers: "a cluster=x join=a; b; c", action: Ask, says: "x"},
		"a replaced address":         {self: "d", answers: "a cluster=x; b cluster=x; d", action: Ask, says: "x"},
		"unlisted, later":            {self: "d", answers: "a cluster=x; b down; c", action: Ask, says: "x", mostNodes: 5},
		"unlisted, with no lists":    {self: "d", answers: "a cluster=x join=", action: Ask, says: "x"},
		"a stranger":                 {self: "a", answers: "a; b; c cluster=z join=c,d,e", says: "c to leave cluster z"},
		"a stranger beside its own":  {self: "b", answers: "a cluster=z join=; b; c cluster=x", action: Ask, says: "x"},
		"two clusters":               {self: "b", answers: "a cluster=x; b; c cluster=z", says: "a is in cluster x, and c is in cluster z"},
	} {
		round := Round{Self: &apipb.Member{Id: test.self, Name: test.self}, CalledBy: test.calledBy}
		for text := range strings.SplitSeq(test.answers, ";") {
			round.Answers = append(round.Answers, parse(text))
		}
		step := Decide(round)
		if step.Action != test.action || !strings.Contains(step.ClusterID+step.Reason, test.says) || step.MostNodes != test.mostNodes {
			t.Errorf("%s: %+v", name, step)
		}
	}
}

// A stale name may lead to a stranger, or to another listed node, and so hide a member that is only down.
func TestAnAddressCountsAsFoundOnlyWithANodeOfItsOwn(t *testing.T) {
	round := Round{Self: &apipb.Member{Id: "b"}}
	for text := range strings.SplitSeq("a cluster=x; b; c down; d id=a cluster=x; e cluster=z join=", ";") {
		round.Answers = append(round.Answers, parse(text))
	}
	if step := Decide(round); step.ClusterID != "x" || commas(step.Found) != "a,b" {
		t.Errorf("%+v", step)
	}
}
