package filter

import (
	"fmt"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// parser has a method for each rule of the grammar. It keeps its first error and
// sees only the end from then on, so the rules need not check for one.
type parser struct {
	source string
	token  token
	// next is where the token after this one may start.
	next  int
	depth int
	err   error
	// level3 is set at whatever the parser of feature level 2 refused.
	level3    bool
	namesKeys bool
	// searches counts CONTAINS.
	searches int
}

type termKind int

const (
	nullTerm termKind = iota
	// nameTerm is text that can also be read as a number or a condition.
	nameTerm
	stringTerm
	numberTerm
	conditionTerm
)

var termNames = [...]string{stringTerm: "a string", numberTerm: "a number", conditionTerm: "a condition"}

// term is a parsed part of a filter, and where it starts.
type term struct {
	kind     termKind
	evaluate evaluator
	at       int
}

func (p *parser) expected(at int, what string) {
	if p.err == nil {
		found := "the end"
		if at < len(p.source) {
			found = fault.Quote(p.source[at:])
		}
		p.err = fault.New(apipb.Code_ILLEGAL_FILTER, "SQL filter %s: at byte %d, expected %s, but found %s", fault.Quote(p.source), at+1, what, found)
	}
	p.token = token{}
}

// fixed returns the present token if it is a keyword or a symbol.
func (p *parser) fixed() string {
	if p.token.kind != fixedToken {
		return ""
	}
	return p.token.text
}

func (p *parser) accept(fixed string) bool {
	if p.fixed() != fixed {
		return false
	}
	p.advance()
	return true
}

func (p *parser) require(fixed string) {
	if !p.accept(fixed) {
		p.expected(p.token.at, fixed)
	}
}

// nested is the only way in which a rule reaches itself.
func (p *parser) nested(at int, rule func() term) term {
	if p.depth == limits.SQLDepth {
		p.expected(at, fmt.Sprintf("at most %d levels of parentheses and NOT", limits.SQLDepth))
		return term{}
	}
	p.depth++
	p.level3 = p.level3 || p.depth > level2Depth
	inner := rule()
	p.depth--
	return inner
}

// as reads t as a string, a number or a condition.
func (p *parser) as(kind termKind, t term) evaluator {
	switch {
	case t.kind == nameTerm && kind == numberTerm:
		return asNumber(t.evaluate)
	case t.kind == nameTerm && kind == conditionTerm:
		return asTruth(t.evaluate)
	case t.kind == nullTerm:
		p.expected(t.at, "something other than NULL, which only IS NULL can test for")
	case t.kind != nameTerm && t.kind != kind:
		p.expected(t.at, termNames[kind]+" or a property")
	}
	return t.evaluate
}

func (p *parser) condition(t term) evaluator {
	if t.kind == nullTerm {
		return t.evaluate
	}
	return p.as(conditionTerm, t)
}

func (p *parser) or() term { return p.chain("OR", p.and, anyOf) }

func (p *parser) and() term { return p.chain("AND", p.not, allOf) }

func (p *parser) chain(keyword string, rule func() term, combine func(...evaluator) evaluator) term {
	first := rule()
	if p.fixed() != keyword {
		return first
	}
	conditions := []evaluator{p.condition(first)}
	for p.accept(keyword) {
		conditions = append(conditions, p.condition(rule()))
	}
	return term{conditionTerm, combine(conditions...), first.at}
}

func (p *parser) not() term {
	at := p.token.at
	if p.accept("NOT") {
		return term{conditionTerm, negate(p.condition(p.nested(at, p.not))), at}
	}
	left, tested := p.order()
	for ; ; tested = true {
		test := p.equality(left)
		if test == nil {
			return left
		}
		p.level3 = p.level3 || tested
		left = term{conditionTerm, test, at}
	}
}

// equality returns nil if none follows left.
func (p *parser) equality(left term) evaluator {
	equal := func() evaluator {
		right, tested := p.order()
		p.level3 = p.level3 || tested
		return p.equal(left, right)
	}
	switch {
	case p.accept("="):
		return equal()
	case p.accept("<>"), p.accept("!="):
		return negate(equal())
	case p.accept("IS"):
		test := isNull(left.evaluate)
		if p.accept("NOT") {
			test = negate(test)
		}
		p.require("NULL")
		return test
	default:
		return nil
	}
}

// order also says whether its operand had a test.
func (p *parser) order() (_ term, tested bool) {
	at := p.token.at
	left := p.operand()
	if test := p.test(left); test != nil {
		return term{conditionTerm, test, at}, true
	}
	return left, false
}

// test returns nil if none follows left.
func (p *parser) test(left term) evaluator {
	if holds := orderings[p.fixed()]; holds != nil {
		p.advance()
		return relate(p.as(numberTerm, left), p.as(numberTerm, p.operand()), holds)
	}
	if !p.accept("NOT") {
		return p.negatable(left)
	}
	test := p.negatable(left)
	if test == nil {
		p.expected(p.token.at, "BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")
	}
	return negate(test)
}

// equal reads a property as whatever it is compared with. Two are both text.
func (p *parser) equal(left, right term) evaluator {
	left, right = p.numeral(left, right), p.numeral(right, left)
	kind := left.kind
	if kind == nameTerm {
		kind = right.kind
	}
	return relate(p.as(kind, left), p.as(kind, right), same)
}

// numeral reads a string such as '1' as a number, if it meets one.
func (p *parser) numeral(t, met term) term {
	if t.kind == stringTerm && met.kind == numberTerm {
		if read := asNumber(t.evaluate); read(Subject{}).known {
			p.level3 = true
			return term{numberTerm, read, t.at}
		}
	}
	return t
}

// negatable parses the tests that may follow NOT, or returns nil.
func (p *parser) negatable(left term) evaluator {
	if holds := searches[p.fixed()]; holds != nil {
		if p.fixed() == "CONTAINS" {
			p.searches++
		}
		p.advance()
		if p.token.kind != stringToken {
			p.expected(p.token.at, "a string in single quotes")
		}
		return relate(p.as(stringTerm, left), p.operand().evaluate, holds)
	}
	switch {
	case p.accept("BETWEEN"):
		return p.between(p.as(numberTerm, left))
	case p.accept("IN"):
		return p.in(left)
	default:
		return nil
	}
}

func (p *parser) between(middle evaluator) evaluator {
	low := p.as(numberTerm, p.operand())
	p.require("AND")
	at := p.token.at
	high := p.as(numberTerm, p.operand())
	// Only two literals can be compared without a message.
	if p.err == nil && relate(low, high, orderings[">"])(Subject{}).truth {
		p.expected(at, "an upper bound that is not below the lower")
	}
	return allOf(relate(middle, low, orderings[">="]), relate(middle, high, orderings["<="]))
}

func (p *parser) in(left term) evaluator {
	// A condition would be evaluated once for each item, at each level of nesting.
	if left.kind == conditionTerm {
		p.expected(left.at, "a property before IN")
	}
	p.require("(")
	tests := []evaluator{p.equal(left, p.operand())}
	for p.accept(",") {
		tests = append(tests, p.equal(left, p.operand()))
	}
	p.require(")")
	return anyOf(tests...)
}

func (p *parser) operand() term {
	first, fixed := p.token, p.fixed()
	p.advance()
	switch {
	case first.kind == nameToken:
		p.namesKeys = p.namesKeys || first.text == "KEYS"
		return term{nameTerm, property(first.text), first.at}
	case first.kind == stringToken:
		return term{stringTerm, constant(value{known: true, text: first.text}), first.at}
	case first.kind == numberToken:
		return term{numberTerm, constant(numberValue(first.text)), first.at}
	case fixed == "+", fixed == "-":
		return p.signed(fixed, first.at)
	case fixed == "NOT":
		p.level3 = true
		return term{conditionTerm, negate(p.condition(p.nested(first.at, p.operand))), first.at}
	case fixed == "TRUE", fixed == "FALSE":
		return term{conditionTerm, constant(truthValue(fixed == "TRUE")), first.at}
	case fixed == "NULL":
		return term{nullTerm, constant(value{}), first.at}
	case fixed == "(":
		inner := p.nested(first.at, p.or)
		p.require(")")
		return inner
	default:
		p.expected(first.at, "a property, a number, a string in single quotes or (")
		return term{}
	}
}

// signed parses what follows a sign.
func (p *parser) signed(sign string, at int) term {
	var inner term
	if p.token.kind == numberToken {
		inner = p.operand()
	} else {
		p.level3 = true
		inner = p.nested(at, p.operand)
	}
	switch {
	case sign == "+" || p.err != nil:
		return term{inner.kind, inner.evaluate, at}
	case inner.kind != numberTerm: // RocketMQ takes a property here, and then matches nothing.
		p.expected(inner.at, "a number after -")
		return inner
	}
	negated := inner.evaluate(Subject{})
	negated.number.sign *= -1
	return term{numberTerm, constant(negated), at}
}
