package jinja

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	wordOfTitleFilter = regexp.MustCompile(`[^-\s({\[<]+`)
	htmlSigns         = regexp.MustCompile(`[&<>'"]`)
	htmlEscapes       = map[string]string{"&": "&amp;", "<": "&lt;", ">": "&gt;", "'": "&#39;", `"`: "&#34;"}
)

// filter is "v | name(a)".
func (s *state) filter(name string, v value, a arguments) value {
	s.work(len(a.names))
	switch name {
	case "default", "d":
		if is[undefined](v) || truthy(a.get(1, "boolean", false)) && !truthy(v) {
			return a.get(0, "default_value", Text{})
		}
		return v
	case "length", "count":
		return s.length(v)
	case "string", "safe":
		return s.text(v)
	case "tojson":
		return s.toJSON(v, a)
	case "trim":
		return s.method(s.text(v), "strip")(s, a)
	case "upper", "lower", "capitalize", "replace":
		return s.method(s.text(v), name)(s, a)
	case "title":
		s.work(len(s.text(v).String))
		return s.mapped(s.text(v), func(text string) string { return wordOfTitleFilter.ReplaceAllStringFunc(text, capitalize) })
	case "escape", "e":
		return s.substitute(s.text(v), htmlSigns, func(sign string) Text { return plain(htmlEscapes[sign]) })
	case "format":
		return s.percentFormat(s.text(v), a.positional)
	case "indent":
		return s.indent(asText(v), a)
	case "int", "float", "abs", "round":
		return s.numberFilter(name, v, a)
	case "items":
		if is[undefined](v) {
			v = &mapping{}
		}
		return &list{kind: generatorKind, items: s.pairs(asMapping(v))}
	case "dictsort":
		by := slices.Index([]string{"key", "value"}, asText(a.get(1, "by", plain("key"))).String)
		return &list{items: s.sorted(s.pairs(asMapping(v)), by, truthy(a.get(0, "case_sensitive", false)), truthy(a.get(2, "reverse", false)))}
	case "reverse":
		if is[*mapping](v) || is[undefined](v) {
			v = &list{items: s.elements(v)}
		}
		return s.slice(v, nil, nil, -1)
	case "select", "reject", "selectattr", "rejectattr", "map":
		if !truthy(v) {
			v = &list{}
		}
		return &list{kind: generatorKind, items: s.generate(name, s.elements(v), a)}
	case "list", "first", "last", "join", "sort", "min", "max", "sum", "unique":
		return s.listFilter(name, s.elements(v), a)
	}
	fail("the filter %.40q is not implemented", name)
	return nil
}

func (s *state) indent(t Text, a arguments) Text {
	indentation, out := s.indentation(a.get(0, "width", 4)), &builder{}
	first, blank := truthy(a.get(1, "first", false)), truthy(a.get(2, "blank", false))
	for i, line := range s.lines(s.concatenate(t, plain("\n"))) {
		if i > 0 {
			out.write(s, "\n")
		}
		if i == 0 && first || i > 0 && (blank || truthy(line)) {
			out.add(s, indentation)
		}
		out.add(s, asText(line))
	}
	return out.text()
}

func (s *state) numberFilter(name string, v value, a arguments) value {
	requireDefined(v)
	f, isNumber := number(v)
	if t, ok := v.(Text); ok && (name == "int" || name == "float") {
		s.scan(len(t.String))
		parsed, err := strconv.ParseFloat(strings.TrimSpace(t.String), 64)
		f, isNumber = parsed, err == nil
	}
	switch {
	case name == "int" && isNumber:
		return toInteger(f)
	case name == "int":
		return a.get(0, "default", 0)
	case name == "float" && isNumber:
		return f
	case name == "float":
		return a.get(0, "default", 0.0)
	case !isNumber:
		wrongType(v, "a number")
	case name == "abs":
		return arithmetic("+", math.Abs(f), 0, !is[float64](v))
	}
	scale := math.Pow10(asInt(a.get(0, "precision", 0)))
	switch asText(a.get(1, "method", plain("common"))).String {
	case "ceil":
		return math.Ceil(f*scale) / scale
	case "floor":
		return math.Floor(f*scale) / scale
	}
	return arithmetic("+", math.RoundToEven(f*scale)/scale, 0, !is[float64](v))
}

// generate applies one of the filters that call a test or another filter for each item.
func (s *state) generate(name string, items []value, a arguments) []value {
	s.enter()
	defer s.leave()
	if name == "map" {
		return s.mapItems(items, a)
	}
	var attribute value
	if strings.HasSuffix(name, "attr") {
		attribute, a = a.get(0, "", nil), a.after(1)
	}
	return s.keep(items, func(item value) bool {
		item = s.path(item, attribute)
		if len(a.positional) > 0 {
			item = s.test(asText(a.positional[0]).String, item, a.after(1))
		}
		return truthy(item) == strings.HasPrefix(name, "select")
	})
}

func (s *state) mapItems(items []value, a arguments) []value {
	mapped := s.makeItems(len(items))
	for i, item := range items {
		if len(a.positional) > 0 {
			mapped[i] = s.filter(asText(a.positional[0]).String, item, a.after(1))
			continue
		}
		s.work(len(a.names))
		mapped[i] = s.path(item, a.get(0, "attribute", nil))
		if fallback := a.get(0, "default", nil); fallback != nil && is[undefined](mapped[i]) {
			mapped[i] = fallback
		}
	}
	return mapped
}

func (s *state) listFilter(name string, items []value, a arguments) value {
	attributes := func(position int) []value {
		if attribute := a.get(position, "attribute", nil); attribute != nil {
			return s.mapItems(items, arguments{names: []string{"attribute"}, named: []value{attribute}})
		}
		return items
	}
	switch name {
	case "list":
		return &list{items: slices.Clip(items)}
	case "join":
		return s.join(attributes(1), s.text(a.get(0, "d", Text{})))
	case "sort":
		return &list{items: s.sorted(items, a.get(2, "attribute", nil), truthy(a.get(1, "case_sensitive", false)), truthy(a.get(0, "reverse", false)))}
	case "sum":
		total := a.get(1, "start", 0)
		for _, item := range attributes(0) {
			s.work(1)
			total = s.operate("+", total, item)
		}
		return total
	case "unique":
		seen, attribute, caseSensitive := &mapping{}, a.get(1, "attribute", nil), truthy(a.get(0, "case_sensitive", false))
		return &list{kind: generatorKind, items: s.keep(items, func(item value) bool {
			before := len(seen.keys)
			s.store(seen, s.sortKey(item, attribute, caseSensitive), nil)
			return len(seen.keys) > before
		})}
	case "min", "max":
		items = s.sorted(items, a.get(1, "attribute", nil), truthy(a.get(0, "case_sensitive", false)), name == "max")
	}
	switch {
	case len(items) == 0:
		return undefined{"an item of an empty list"}
	case name == "last":
		return items[len(items)-1]
	}
	return items[0]
}

func (s *state) sortKey(item, attribute value, caseSensitive bool) value {
	key := s.path(item, attribute)
	if t, ok := key.(Text); ok && !caseSensitive {
		return s.mapped(t, strings.ToLower)
	}
	return key
}

func (s *state) sorted(items []value, attribute value, caseSensitive, reverse bool) []value {
	keys, order := s.makeItems(len(items)), make([]int, len(items))
	for i, item := range items {
		keys[i], order[i] = s.sortKey(item, attribute, caseSensitive), i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		if reverse {
			i, j = j, i
		}
		return s.compare(keys[i], keys[j])
	})
	for position, i := range order {
		keys[position] = items[i]
	}
	return keys
}
