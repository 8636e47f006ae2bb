// Package redact takes secrets out of text that people will see.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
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

// minScriptSecret is the shortest line or word of a script that is hidden. Shorter ones are in every log.
const minScriptSecret = 8

// AddScript adds a text that may hold secrets: all of it, its lines, and the words in it that could
// be one, which a trace or an error shows apart from their line.
func (s *Secrets) AddScript(script string) {
	s.addWhole(script)
	words := regexp.MustCompile(`[\w+/.~-]+`)
	assigned := regexp.MustCompile(`\w=(?:"([^"]+)"|'([^']+)'|([^\s;]+))`)
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		if len(line) < minScriptSecret || strings.HasPrefix(line, "#!") {
			continue
		}
		s.addWhole(line)
		for _, word := range words.FindAllString(line, -1) {
			if len(word) >= minScriptSecret && strings.ContainsFunc(word, unicode.IsDigit) && strings.ContainsFunc(word, unicode.IsLetter) {
				s.addWhole(word)
			}
		}
		for _, match := range assigned.FindAllStringSubmatch(line, -1) {
			if value := match[1] + match[2] + match[3]; len(value) >= minSubstring {
				s.addWhole(value)
			}
		}
		for _, pattern := range credentialPatterns() {
			for _, match := range pattern.FindAllStringSubmatch(line, -1) {
				if len(match[2]) >= minSubstring {
					s.addWhole(match[2])
				}
			}
		}
	}
}

// credentialPatterns each match what leads up to a credential, and then the credential.
var credentialPatterns = sync.OnceValue(func() (compiled []*regexp.Regexp) {
	for _, pattern := range []string{
		`()(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w\s+/=\\]*-----END [A-Z ]*PRIVATE KEY-----|[\w\s+/=\\]*))`,
		`()(LS0tLS1CRUdJTi[\w+/=]+)`, // any PEM, in base64
		`()(AGE-SECRET-KEY-\w+)`,
		`()(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`,
		`()(k8s-aws-v1\.[\w-]+)`,
		`(://)([^\s/:@"\\]+:[^\s/@"\\]+)(@)`,
		`((?i:bearer|authorization: basic) )([\w.~+/=-]{16,})`,
		`((?i:password|passwd|token|secret|signature|credential|api_?key|access_?key)(?:=\\?["']?|\\?["']: ?\\?["']))([^\s"'\\&]+)`,
		`((?i:password|passwd|x-amz-security-token): )([^\s"'\\]+)`,
	} {
		compiled = append(compiled, regexp.MustCompile(pattern))
	}
	return compiled
})

// Credentials hides whatever looks like one, for secrets that nobody could list.
func Credentials(text string) string {
	for _, pattern := range credentialPatterns() {
		text = pattern.ReplaceAllString(text, "${1}"+Hidden+"${3}")
	}
	return text
}

// Scrub hides the secrets, and whatever else looks like one.
func (s Secrets) Scrub(text string) string {
	// A pattern would match only a part of these, and the rest could then not be recognised.
	withSeparators := slices.DeleteFunc(slices.Clone(s), func(secret string) bool { return !strings.ContainsAny(secret, " \t\"'\\&@") })
	return s.Hide(Credentials(withSeparators.Hide(text)))
}
