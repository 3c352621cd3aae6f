//go:build ebbcheck

package checking

// On is set by the build tag ebbcheck.
const On = true
