package report

import (
	"io"
	"runtime"
	"time"

	"github.com/google/pprof/profile"
)

// Holder is some allocated memory, with the call stack that allocated it, innermost call first.
type Holder struct {
	Bytes int64
	What  string
	Stack []runtime.Frame
}

// WriteProfile writes holders in the format of Go's heap profiles.
func WriteProfile(w io.Writer, holders []Holder) error {
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "inuse_objects", Unit: "count"}, {Type: "inuse_space", Unit: "bytes"}},
		TimeNanos:  time.Now().UnixNano(),
	}
	locations := map[profile.Function]*profile.Location{}
	for _, h := range holders {
		sample := &profile.Sample{Value: []int64{1, h.Bytes}, Label: map[string][]string{"what": {h.What}}}
		for _, frame := range h.Stack {
			key := profile.Function{Name: frame.Function, Filename: frame.File, StartLine: int64(frame.Line)}
			if locations[key] == nil {
				id := uint64(len(locations) + 1)
				function := &profile.Function{ID: id, Name: frame.Function, Filename: frame.File}
				locations[key] = &profile.Location{ID: id, Line: []profile.Line{{Function: function, Line: int64(frame.Line)}}}
				p.Function, p.Location = append(p.Function, function), append(p.Location, locations[key])
			}
			sample.Location = append(sample.Location, locations[key])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p.Write(w)
}
