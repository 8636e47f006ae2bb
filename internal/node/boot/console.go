package boot

import (
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/drover-project/drover/internal/nodegroup"
)

// A worker cannot write to the store, and one that failed cannot reach the API. So a boot reports
// on the console, which every provider has.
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

// ReadConsole returns the status of a boot. A failure is reported until a later attempt succeeds.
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

// NeverBooted reports whether a console shows a boot, and none that has succeeded.
func NeverBooted(console string) bool {
	return ReadConsole(console) != nodegroup.BootStatus{} && !strings.Contains(console, DoneLine)
}

// LastLines picks the end of a console for an error message, indented and free of control
// characters. If the boot failed, these are the lines before the first failure, not the retries.
func LastLines(console string) string {
	const maxLines = 25
	var lines []string
	for line := range strings.Lines(console) {
		line = strings.Map(printable, strings.TrimSpace(line))
		if line != "" && !randomArt().MatchString(line) {
			lines = append(lines, "  "+line)
		}
		if strings.Contains(line, failurePrefix) {
			break
		}
	}
	return strings.Join(lines[max(0, len(lines)-maxLines):], "\n")
}

// randomArt is the picture of each new SSH key, which would push the cause out of the last lines.
var randomArt = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|: )(\|.{17}\||\+-.{15}-\+)$`) })

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

const hostKeyPrefix = "drover host key: "

// HostKeyPath is the machine's public SSH key, which drover learns from the console.
const HostKeyPath = "/etc/ssh/ssh_host_ed25519_key.pub"

// HostKeyLine announces the machine's SSH key.
func HostKeyLine(key string) string { return hostKeyPrefix + firstLine(key) }

// sharedPort is what getty and systemd may leave at the start of a line: escape codes, and a login prompt.
const sharedPort = `(?:\r|\x1b\[[\d;?]*[A-Za-z]|\x1b[M78]|[\w.-]+ login: )*`

// Only that, and what the kernel, systemd and the log put before a line, may precede it, so that text which
// the agent only quotes cannot be mistaken for it.
var hostKeyLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^` + sharedPort + `(?:\[ *[\d.]+\] )?(?:[\w-]+\[\d+\]: )?(?:[\d/]+ [\d:.]+ )?` + hostKeyPrefix + `(ssh-ed25519 [\w+/=]{68})\s`)
})

// ReadHostKey returns the key that a console last announced, or "".
func ReadHostKey(console string) (key string) {
	for _, match := range hostKeyLine().FindAllStringSubmatch(console, -1) {
		key = match[1]
	}
	return key
}
