package exec

import (
	"runtime"
	"runtime/metrics"
)

const (
	// A collection is worth its time for minGarbage bytes, or for 1/garbageDivisor of the planner's size if that is more.
	minGarbage, garbageDivisor = 2 << 20, 8
	// It is not if the live heap is more than maxLivePerGarbage times that much.
	maxLivePerGarbage = 32
)

// collectGarbage runs Go's collector for a planner of that many bytes, if enough has been allocated since the
// last collection. Left alone, the collector would let the heap reach twice the planner's peak.
//
// It does nothing if the heap is far larger than the planner. A collection would then take longer than planning
// does, and the garbage that the program allows itself anyway exceeds the planner's.
func collectGarbage(plannerBytes int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(samples)
	live, allocated := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
	if enough := max(plannerBytes/garbageDivisor, minGarbage); allocated-live > enough && live < maxLivePerGarbage*enough {
		runtime.GC()
	}
}
