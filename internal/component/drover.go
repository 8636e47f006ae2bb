package component

import "runtime/debug"

// stamped is set by the linker in release builds.
var stamped string

// DevelopmentVersion is the version of a build that says nothing else.
const DevelopmentVersion = "devel"

// DroverVersion returns a semantic version with its "v", or DevelopmentVersion.
func DroverVersion() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return DevelopmentVersion
}
