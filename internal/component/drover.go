package component

import "runtime/debug"

// linkedVersion is set by the linker in release builds.
var linkedVersion string

// DevelopmentVersion is the version of a build without version information.
const DevelopmentVersion = "devel"

// DroverVersion returns a semantic version with its "v", or DevelopmentVersion.
func DroverVersion() string {
	if linkedVersion != "" {
		return linkedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return DevelopmentVersion
}
