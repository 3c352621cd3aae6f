package jinja

import "strings"

var globals = map[string]function{
	"range":     makeRange,
	"dict":      func(s *state, a arguments) value { return s.mappingOf(a) },
	"namespace": func(s *state, a arguments) value { return &namespace{*s.mappingOf(a)} },
	"raise_exception": func(s *state, a arguments) value {
		fail("%w: %.500s", ErrRaised, s.text(a.get(0, "message", nil)).String)
		return nil
	},
	"strftime_now": func(s *state, a arguments) value { return s.strftime(asText(a.get(0, "format", nil))) },
}

func makeRange(s *state, a arguments) value {
	bound := func(position int, fallback value) int {
		return toInteger(float64(asInt(a.get(position, "", fallback))))
	}
	start, stop, step := bound(0, nil), bound(1, 0), bound(2, 1)
	if len(a.positional) == 1 {
		start, stop = 0, start
	}
	if step == 0 {
		fail("the step of a range cannot be 0")
	}
	count := rangeLength(start, stop, step)
	s.allocate(count, itemBytes/2)
	items := make([]value, count)
	for i := range items {
		items[i] = start + i*step
	}
	return &list{items: items}
}

func (s *state) mappingOf(a arguments) *mapping {
	m := &mapping{}
	for _, v := range a.positional {
		for i, key := range asMapping(v).keys {
			s.store(m, key, asMapping(v).values[i])
		}
	}
	for i, name := range a.names {
		s.store(m, Trust(name), a.named[i])
	}
	return m
}

// timeLayouts has Go's layout for each of strftime's fields.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2", "j": "002",
	"A": "Monday", "a": "Mon", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "F": "2006-01-02", "T": "15:04:05", "%": "%",
}

func (s *state) strftime(format Text) Text {
	return s.substitute(format, percentField, func(field string) Text {
		layout, found := timeLayouts[strings.TrimPrefix(field, "%")]
		if !found {
			fail("the time format %q is not implemented", field)
		}
		return plain(s.now.Format(layout))
	})
}
