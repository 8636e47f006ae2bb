package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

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
