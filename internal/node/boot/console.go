package boot

import (
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/drover-project/drover/internal/nodegroup"
)

// A worker may write nothing to the store, and one that failed cannot reach the API. Its console
// is the one channel that every target has.
const (
	stepPrefix    = "drover step: "
	failurePrefix = "drover failed: "
	// DoneLine ends a boot that succeeded.
	DoneLine = "drover booted"
)

// StepLine announces what a boot is doing now.
func StepLine(step string) string { return stepPrefix + firstLine(step) }

// FailureLine announces that a boot has failed.
func FailureLine(cause string) string { return failurePrefix + firstLine(cause) }

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// ReadConsole finds how a boot stands. A failure holds until a later attempt succeeds.
func ReadConsole(console string) (status nodegroup.BootStatus) {
	for line := range strings.Lines(console) {
		line = strings.TrimSpace(strings.Map(printable, line))
		if _, step, found := strings.Cut(line, stepPrefix); found {
			status.Step, status.Done = step, false
		} else if _, cause, found := strings.Cut(line, failurePrefix); found {
			status.Failure, status.Done = cause, false
		} else if strings.HasSuffix(line, DoneLine) {
			status = nodegroup.BootStatus{Step: "the node to be Ready", Done: true}
		}
	}
	return status
}

// LastLines picks the end of a console for an error message, indented and free of control
// characters. After a failure that is what led up to the first, rather than the retries.
func LastLines(console string) string {
	const most = 25
	var lines []string
	for line := range strings.Lines(console) {
		if line = strings.Map(printable, strings.TrimSpace(line)); line != "" && !randomArt().MatchString(line) {
			lines = append(lines, "  "+line)
		}
		if strings.Contains(line, failurePrefix) {
			break
		}
	}
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}

// randomArt is the picture of each new SSH key, which would crowd out the cause.
var randomArt = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|: )(\|.{17}\||\+-.{15}-\+)$`) })

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

const hostKeyPrefix = "drover host key: "

// HostKeyPath is the machine's public SSH key, which the console vouches for.
const HostKeyPath = "/etc/ssh/ssh_host_ed25519_key.pub"

// HostKeyLine announces the machine's SSH key.
func HostKeyLine(key string) string { return hostKeyPrefix + firstLine(key) }

// Only what the kernel, systemd and the log put before a line may precede it, so that text which
// the agent merely quotes cannot pass for one.
var hostKeyLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^\r?(?:\[ *[\d.]+\] )?(?:[\w-]+\[\d+\]: )?(?:[\d/]+ [\d:.]+ )?` + hostKeyPrefix + `(ssh-ed25519 [\w+/=]{68})\s`)
})

// ReadHostKey returns the key that a console last announced, or nothing.
func ReadHostKey(console string) (key string) {
	for _, match := range hostKeyLine().FindAllStringSubmatch(console, -1) {
		key = match[1]
	}
	return key
}
