package boot

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/nodegroup"
)

func TestReadConsoleReportsBootStatus(t *testing.T) {
	done := nodegroup.BootStatus{Step: "the node to be Ready", Done: true}
	for name, c := range map[string]struct {
		lines []string
		want  nodegroup.BootStatus
	}{
		"noise":                    {[]string{"Booting", ""}, nodegroup.BootStatus{}},
		"the latest step":          {[]string{StepLine("one"), "[ 1.5] drover[7]: " + StepLine("two\nmore")}, nodegroup.BootStatus{Step: "two"}},
		"a failure persists":       {[]string{FailureLine("no disk\ndetail"), StepLine("again")}, nodegroup.BootStatus{Step: "again", Failure: "no disk"}},
		"success ends a failure":   {[]string{FailureLine("no disk"), "12:00:00 " + DoneLine}, done},
		"a failure ends success":   {[]string{DoneLine, FailureLine("late")}, nodegroup.BootStatus{Step: done.Step, Failure: "late"}},
		"escape codes are removed": {[]string{FailureLine("a\x1b[2Jb")}, nodegroup.BootStatus{Failure: "a [2Jb"}},
	} {
		if got := ReadConsole(strings.Join(c.lines, "\r\n") + "\r\n"); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestLastLinesEndAtTheFirstFailure(t *testing.T) {
	got := LastLines("start\n" + strings.Repeat("noise\n\n", 100) + "the\acause\n+--[ED25519 256]--+\n|=..+ .   .       |\n" + FailureLine("first") + "\n" + FailureLine("retry") + "\n")
	if want := strings.Repeat("  noise\n", 23) + "  the cause\n  " + FailureLine("first"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestOnlyALineOfItsOwnAnnouncesAHostKey(t *testing.T) {
	key := func(letter string) string { return "ssh-ed25519 " + strings.Repeat(letter, 68) }
	for console, want := range map[string]string{
		"[   12.345678] cloud-init[456]: " + HostKeyLine(key("A")+" root@host") + "\r\n":                          key("A"),
		HostKeyLine(key("A")) + "\n[ 99.1] drover[7]: 2031/03/04 05:06:07.000008 " + HostKeyLine(key("B")) + "\n": key("B"),
		HostKeyLine(key("A")) + "\n2031/03/04 05:06:07 refused a join: \"" + HostKeyLine(key("B")) + " \"\n":      key("A"),
		"ip-10-0-1-7 login: [   12.3] cloud-init[456]: " + HostKeyLine(key("A")) + "\r\n":                         key("A"),
		"\r\x1b[K\x1b[0;1m[   12.3] cloud-init[456]: " + HostKeyLine(key("A")) + "\r\n":                           key("A"),
		"2031/03/04 05:06:07 refused a join: x login: " + HostKeyLine(key("B")) + "\n":                            "",
		"nothing yet\n": "",
	} {
		if got := ReadHostKey(console); got != want {
			t.Errorf("got %q from %q", got, console)
		}
	}
}
