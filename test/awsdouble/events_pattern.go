package awsdouble

import (
	"encoding/json"
	"slices"
	"strings"
)

// A matcher is an event pattern, or a part of one.
type matcher func(event doc) bool

const maxPatternSize = 2048

var invalidPattern = code{400, "InvalidEventPatternException"}

func compilePattern(text string) matcher {
	var pattern any
	if err := json.Unmarshal([]byte(text), &pattern); err != nil || len(text) > maxPatternSize {
		invalidPattern.refuse("Event pattern is not valid. Reason: it must be JSON, of at most %d characters", maxPatternSize)
	}
	return compileFields(pattern, "")
}

// compileFields matches if all of an object's fields do. Their paths begin with the prefix.
func compileFields(pattern any, prefix string) matcher {
	fields, _ := pattern.(map[string]any)
	if len(fields) == 0 {
		invalidPattern.refuse("Event pattern is not valid. Reason: '%s' must be an object or an array, and not empty", prefix)
	}
	var all []matcher
	for name, field := range fields {
		choices, _ := field.([]any)
		switch {
		case name == "$or" && len(choices) < 2:
			invalidPattern.refuse("Event pattern is not valid. Reason: there must be at least 2 objects in $or")
		case name == "$or":
			all = append(all, anyOf(mapSlice(choices, func(choice any) matcher { return compileFields(choice, prefix) })))
		case len(choices) > 0:
			all = append(all, anyOf(mapSlice(choices, func(choice any) matcher { return compileValue(choice, prefix+name) })))
		default:
			all = append(all, compileFields(field, prefix+name+"."))
		}
	}
	return func(event doc) bool { return !slices.ContainsFunc(all, func(m matcher) bool { return !m(event) }) }
}

func anyOf(choices []matcher) matcher {
	return func(event doc) bool { return slices.ContainsFunc(choices, func(m matcher) bool { return m(event) }) }
}

func compileValue(choice any, path string) matcher {
	exact, isExact := choice.(string)
	filter, _ := choice.(map[string]any)
	prefix, isPrefix := filter["prefix"].(string)
	if !isExact && (!isPrefix || len(filter) > 1) {
		unmodelled("%v in an event pattern", choice)
	}
	return func(event doc) bool {
		return slices.ContainsFunc(valuesAt(event, path), func(value string) bool {
			return isExact && value == exact || isPrefix && strings.HasPrefix(value, prefix)
		})
	}
}
