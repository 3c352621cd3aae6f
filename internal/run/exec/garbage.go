package exec

import (
	"runtime"
	"runtime/metrics"
)

// maxHeapPerPlanner is how many times a planner's size the live heap may be, for a collection to be worth its time.
const maxHeapPerPlanner = 8

// collectGarbage runs Go's collector for a large planner of that many bytes, if the heap has grown by an eighth of that
// since the last collection. Left alone, the collector would let the heap reach twice the planner's peak.
//
// It does nothing if the heap is far larger than the planner. A collection would then take longer than planning
// does, and the garbage that the program allows itself anyway exceeds the planner's.
func collectGarbage(plannerBytes int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(samples)
	live, allocated := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
	if allocated-live > plannerBytes/8 && live < maxHeapPerPlanner*plannerBytes {
		runtime.GC()
	}
}
