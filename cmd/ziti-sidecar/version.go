package main

import "runtime/debug"

// init takes the version from the module when the build has set none, as after `go install MODULE@VERSION`.
func init() {
	info, ok := debug.ReadBuildInfo()
	if ok {
		version = chooseVersion(version, info.Main.Version)
	}
}

func chooseVersion(linked, module string) string {
	if linked != "dev" || module == "" || module == "(devel)" {
		return linked
	}
	return module
}
