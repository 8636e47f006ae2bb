package awsdouble

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// conditionKeys are what is known of a request, by lower-case name.
type conditionKeys map[string][]string

func (k conditionKeys) set(name string, values ...string) {
	if len(values) > 0 {
		k[strings.ToLower(name)] = values
	}
}

var policyVariable = regexp.MustCompile(`\$\{[^}]+\}`)

// expand replaces policy variables. One without a single value is left, and so matches nothing.
func (k conditionKeys) expand(text string) string {
	if !strings.Contains(text, "${") {
		return text
	}
	return policyVariable.ReplaceAllStringFunc(text, func(variable string) string {
		if values := k[strings.ToLower(variable[2:len(variable)-1])]; len(values) == 1 {
			return values[0]
		}
		return variable
	})
}

func (k conditionKeys) satisfy(condition map[string]map[string]oneOrMany[any]) bool {
	for name, tests := range condition {
		op, _ := parseOperator(name)
		for key, values := range tests {
			wanted := mapSlice(values, func(value any) string { return k.expand(fmt.Sprint(value)) })
			if !op.holds(wanted, k[strings.ToLower(key)]) {
				return false
			}
		}
	}
	return true
}

type operator struct {
	compare                                 func(wanted, actual string) bool
	null, negated, forAll, forAny, ifExists bool
}

var comparisons = map[string]func(wanted, actual string) bool{
	"StringEquals":             func(wanted, actual string) bool { return wanted == actual },
	"StringEqualsIgnoreCase":   strings.EqualFold,
	"StringLike":               glob,
	"ArnEquals":                glob,
	"ArnLike":                  glob,
	"Bool":                     strings.EqualFold,
	"NumericEquals":            numeric(0),
	"NumericLessThan":          numeric(-1),
	"NumericLessThanEquals":    numeric(-1, 0),
	"NumericGreaterThan":       numeric(1),
	"NumericGreaterThanEquals": numeric(1, 0),
	"IpAddress":                inRange,
}

func numeric(orders ...int) func(wanted, actual string) bool {
	return func(wanted, actual string) bool {
		w, errWanted := strconv.ParseFloat(wanted, 64)
		a, errActual := strconv.ParseFloat(actual, 64)
		return errWanted == nil && errActual == nil && slices.Contains(orders, cmp.Compare(a, w))
	}
}

func inRange(wanted, actual string) bool {
	network, errWanted := netip.ParsePrefix(wanted)
	address, errActual := netip.ParseAddr(actual)
	return wanted == actual || errWanted == nil && errActual == nil && network.Contains(address)
}

var negation = regexp.MustCompile(`^(?:(String|Arn|Numeric)Not(Equals|EqualsIgnoreCase|Like)|Not(IpAddress))$`)

func parseOperator(name string) (op operator, found bool) {
	if name == "Null" {
		return operator{null: true}, true
	}
	name, op.forAll = strings.CutPrefix(name, "ForAllValues:")
	name, op.forAny = strings.CutPrefix(name, "ForAnyValue:")
	name, op.ifExists = strings.CutSuffix(name, "IfExists")
	if parts := negation.FindStringSubmatch(name); parts != nil {
		name, op.negated = strings.Join(parts[1:], ""), true
	}
	op.compare, found = comparisons[name]
	return op, found
}

func (op operator) holds(wanted, actual []string) bool {
	if op.null {
		return slices.Contains(wanted, strconv.FormatBool(len(actual) == 0))
	}
	if len(actual) == 0 {
		return op.ifExists || op.forAll || op.negated && !op.forAny
	}
	passed := filterSlice(actual, func(value string) bool {
		return slices.ContainsFunc(wanted, func(w string) bool { return op.compare(w, value) }) != op.negated
	})
	if op.forAny {
		return len(passed) > 0
	}
	return len(passed) == len(actual)
}
