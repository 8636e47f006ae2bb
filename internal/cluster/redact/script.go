package redact

import (
	"slices"
	"strings"
)

var (
	scriptWord   = lazily(`[\w.-]+`)
	quote        = lazily(`["']`)
	groupStart   = lazily(`^\s*[{(]|[{(]\s*$`)
	groupEnd     = lazily(`^\s*[})]`)
	hereDocument = lazily(`<<-? *["'\\]?(\w+)`)
	// continued ends a line that the next one belongs to, such as a flag in a YAML list.
	// The last line of base64 may be too short to look random.
	continued = lazily(`(?:\\|\S +\||^\s*- ["']?--[\w-]+["']?|^\s*[A-Za-z\d+/]{60,})\s*$`)
	yamlKey   = lazily(`^\s*(?:- +)?[\w.-]+:(?: +[|>][+-]?)?\s*$`)
	// itemName is a key of a YAML item that says what the other keys hold.
	itemName = lazily(`^\s*(?:path|name): `)
	// quoted matches a closed quotation, an escaped character or a comment.
	quoted = lazily(`(?s)"(?:[^"\\]|\\.)*"|'[^']*'|\\.|(?:^|\s)#[^\n]*`)
)

func scriptHasSecret(text string) bool {
	return slices.Contains(secretLines(strings.Split(text, "\n")), true)
}

// splitScript returns the lines that have a secret, and the script with a placeholder for each run of them.
func splitScript(text string) (hidden, rest string) {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	isHidden := secretLines(lines)
	var taken, kept []string
	for i, line := range lines {
		if !isHidden[i] {
			kept = append(kept, line)
			continue
		}
		taken = append(taken, line)
		if i == 0 || !isHidden[i-1] {
			kept = append(kept, line[:indent(line)]+Placeholder)
		}
	}
	if strings.HasSuffix(text, "\n") {
		kept = append(kept, "")
	}
	return strings.Join(taken, "\n"), strings.Join(kept, "\n")
}

// secretLines marks each statement that has a secret, and the lines that belong to it.
func secretLines(lines []string) []bool {
	hidden := make([]bool, len(lines))
	for start := 0; start < len(lines); {
		end := statementEnd(lines, start)
		if statementHasSecret(strings.Join(lines[start:end], "\n")) || commentedValue(lines, start) != "" {
			start = blockStart(lines, start)
			end = bodyEnd(lines, start, end)
			for i := start; i < end; i++ {
				hidden[i] = true
			}
		}
		start = end
	}
	return hidden
}

// statementHasSecret takes any mention of a secret for one, since a command can have it anywhere.
func statementHasSecret(text string) bool {
	if strings.HasPrefix(strings.TrimSpace(text), "#") && !strings.Contains(text, "\n") {
		return commentHasSecret(text)
	}
	rest := urlPattern().ReplaceAllString(withoutPublicParts(text), "")
	mentionsSecret := slices.ContainsFunc(scriptWord().FindAllString(rest, -1), isSecretName)
	return mentionsSecret || passwordFlag().MatchString(rest) || looksRandom(rest) || hasCredential(text, urlHasSecret)
}

// statementEnd returns the line after a statement's continuation lines, quotations and PEM blocks.
func statementEnd(lines []string, start int) int {
	openQuote, inPEM := "", false
	for i := start; i < len(lines); i++ {
		line := lines[i]
		openQuote = quote().FindString(quoted().ReplaceAllString(openQuote+line, ""))
		inPEM = (inPEM || strings.Contains(line, "-----BEGIN ")) && !strings.Contains(line, "-----END ")
		goesOn := continued().MatchString(line) && !yamlKey().MatchString(line)
		if openQuote == "" && !inPEM && !goesOn {
			return i + 1
		}
	}
	return len(lines)
}

// blockStart returns the first line of the YAML item that a line names, or of the shell group that it closes, or else that line.
func blockStart(lines []string, at int) int {
	namesItem := itemName().MatchString(lines[at])
	closesGroup := groupEnd().MatchString(lines[at])
	for i, line := range slices.Backward(lines[:at]) {
		startsItem := namesItem && strings.TrimSpace(line) != "" && indent(line) < indent(lines[at])
		if startsItem || closesGroup && groupStart().MatchString(line) {
			return i
		}
	}
	return at
}

// bodyEnd returns the line after a statement's here-documents, and after what is nested below it.
func bodyEnd(lines []string, start, end int) int {
	for _, match := range hereDocument().FindAllStringSubmatch(strings.Join(lines[start:end], "\n"), -1) {
		length := slices.IndexFunc(lines[end:], func(line string) bool { return strings.TrimSpace(line) == match[1] })
		if length < 0 {
			return len(lines)
		}
		end += length + 1
	}
	depth := indent(lines[start])
	// A YAML list may be indented no more than its key.
	mayHaveList := yamlKey().MatchString(lines[start]) && lines[start][depth] != '-'
	for i := end; i < len(lines); i++ {
		text := strings.TrimSpace(lines[i])
		isItem := mayHaveList && indent(lines[i]) == depth && strings.HasPrefix(text, "- ")
		switch {
		case text == "":
		case indent(lines[i]) > depth, isItem:
			end = i + 1
		default:
			return end
		}
	}
	return end
}

func indent(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
