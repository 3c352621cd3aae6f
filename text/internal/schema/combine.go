package schema

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

func restricts(o *object) bool {
	return slices.ContainsFunc(o.keys, func(key string) bool {
		_, found := implemented[key]
		return found
	})
}

func allOf(schemas ...any) *object {
	o := newObject()
	o.set("allOf", schemas)
	return o
}

// dereferenced replaces a schema's reference by the keywords that it leads to.
func (c *compiler) dereferenced(o *object) *object {
	for o.has("$ref") && c.spend(1) {
		o = c.both(o.without("$ref"), c.resolve(o.values["$ref"].(string)))
	}
	return o
}

// both returns one schema for the values that satisfy two. If one of them restricts nothing,
// the result is the other itself, which is what lets a recursive reference find its rule again.
func (c *compiler) both(a *object, second any) *object {
	b := c.checked(second)
	if !restricts(a) {
		return b
	}
	if !restricts(b) || !c.spend(len(a.keys)+len(b.keys)) {
		return a
	}
	merged := a.without()
	var deferred []any
	for _, key := range b.keys {
		mine, theirs := a.values[key], b.values[key]
		_, restricting := implemented[key]
		switch {
		case !restricting, !a.has(key), reflect.DeepEqual(mine, theirs):
			merged.set(key, theirs)
		case key == "required", key == "allOf":
			merged.set(key, slices.Concat(mine.([]any), theirs.([]any)))
		case key == "$ref":
			later := newObject()
			later.set(key, theirs)
			deferred = append(deferred, later)
		case key == "type":
			common := []any{}
			for _, name := range c.types(a) {
				if slices.Contains(c.types(b), name) {
					common = append(common, name)
				}
			}
			merged.set(key, common)
		case key == "items", key == "additionalProperties":
			merged.set(key, allOf(mine, theirs))
		case key == "properties": // merged below
		case strings.HasPrefix(implemented[key], "integer"):
			x, _ := mine.(json.Number).Float64()
			y, _ := theirs.(json.Number).Float64()
			if isLower := strings.Contains(strings.ToLower(key), "min"); isLower == (y > x) {
				merged.set(key, theirs)
			}
		default:
			c.fail("combining two values of %q is not implemented", key)
		}
	}
	if deferred != nil {
		earlier, _ := merged.values["allOf"].([]any)
		merged.set("allOf", slices.Concat(earlier, deferred))
	}
	if a.has("prefixItems") != b.has("prefixItems") && (a.has("items") && !a.has("prefixItems") || b.has("items") && !b.has("prefixItems")) {
		c.fail(`combining one schema's "prefixItems" with another's "items" is not implemented`)
	}
	if merged.has("properties") {
		merged.set("properties", c.commonProperties(a, b))
	}
	return merged
}

// commonProperties gives each property that a or b declares the restrictions of both.
func (c *compiler) commonProperties(a, b *object) *object {
	common := newObject()
	declared := []*object{propertiesOf(a), propertiesOf(b)}
	c.spend(len(declared[0].keys) + len(declared[1].keys))
	for _, key := range slices.Concat(declared[0].keys, declared[1].keys) {
		var schemas []any
		for i, o := range []*object{a, b} {
			if declared[i].has(key) {
				schemas = append(schemas, declared[i].values[key])
			} else if o.has("additionalProperties") {
				schemas = append(schemas, o.values["additionalProperties"])
			}
		}
		if len(schemas) == 1 {
			common.set(key, schemas[0])
		} else {
			common.set(key, allOf(schemas...))
		}
	}
	return common
}

// exclusive reports whether it is plain that no value satisfies both schemas.
// It looks into required properties, as in a tagged union, only if deep is set.
func (c *compiler) exclusive(a, b *object, deep bool) bool {
	a, b = c.dereferenced(a), c.dereferenced(b)
	common := slices.DeleteFunc(slices.Clone(c.types(a)), func(name string) bool { return !slices.Contains(c.types(b), name) })
	if len(common) == 0 {
		return true
	}
	mine, aLists := listed(a)
	theirs, bLists := listed(b)
	if aLists && bLists && c.spend(len(mine)*len(theirs)/100) {
		return !slices.ContainsFunc(mine, func(value any) bool { return slices.ContainsFunc(theirs, equalTo(value)) })
	}
	if !deep || !slices.Equal(common, []string{"object"}) {
		return false
	}
	aRequires, _ := a.values["required"].([]any)
	bRequires, _ := b.values["required"].([]any)
	x, y := propertiesOf(a), propertiesOf(b)
	return slices.ContainsFunc(slices.Concat(aRequires, bRequires), func(name any) bool {
		key, _ := name.(string)
		return x.has(key) && y.has(key) && c.exclusive(c.checked(x.values[key]), c.checked(y.values[key]), false)
	})
}
