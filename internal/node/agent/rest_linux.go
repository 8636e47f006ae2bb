package agent

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseCode unmaps the program's own code and constants, mostly used once as it started. What is
// used again comes back from the page cache. They are never written to, so nothing is lost.
func releaseCode() {
	self, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/maps")
	// A position-independent program has written addresses into its constants, so those must stay.
	build, known := debug.ReadBuildInfo()
	fixed := known && slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"})
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		var rights string
		_, _ = fmt.Sscanf(line, "%x-%x %s", &start, &end, &rights) // a line that does not parse has no rights
		if (rights == "r-xp" || rights == "r--p" && fixed) && strings.HasSuffix(line, " "+self+"\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED) // only advice
		}
	}
}
