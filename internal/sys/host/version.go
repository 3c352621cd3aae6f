package host

import "runtime/debug"

// Version returns the version of ebb that this program was built with.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/ebb/ebb" && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
