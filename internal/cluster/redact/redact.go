// Package redact takes secrets out of text that people will see.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Hidden replaces a secret.
const Hidden = "[hidden]"

// A value shorter than minSubstring is hidden only where it is a whole word, or no message could be read.
const minSubstring = 6

// Secrets are texts to hide: the longest first, since one may hold another.
type Secrets []string

// Add adds a value as it is, quoted, encoded, and line by line.
func (s *Secrets) Add(value string) {
	s.addWhole(value)
	s.insert(strings.Split(value, "\n")...)
}

func (s *Secrets) addWhole(value string) {
	asJSON, _ := json.Marshal(value) // text always encodes
	asGo := strconv.Quote(value)
	s.insert(value, string(asJSON[1:len(asJSON)-1]), asGo[1:len(asGo)-1], base64.StdEncoding.EncodeToString([]byte(value)))
}

func (s *Secrets) insert(texts ...string) {
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if text != "" && !slices.Contains(*s, text) {
			at, _ := slices.BinarySearchFunc(*s, text, func(a, b string) int { return len(b) - len(a) })
			*s = slices.Insert(*s, at, text)
		}
	}
}

// Hide replaces every secret in a message.
func (s Secrets) Hide(message string) string {
	for _, text := range s {
		switch {
		case !strings.Contains(message, text):
		case len(text) >= minSubstring:
			message = strings.ReplaceAll(message, text, "\x00")
		default:
			if alone, err := regexp.Compile(`(^|\W)` + regexp.QuoteMeta(text) + `($|\W)`); err == nil {
				message = alone.ReplaceAllString(message, "${1}\x00${2}")
			}
		}
	}
	return strings.ReplaceAll(message, "\x00", Hidden)
}
