package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// These limits keep a grammar to a few MiB.
const (
	maxSourceBytes = 256 << 10
	maxDepth       = 200
	maxWork        = 50_000 // schemas, and pieces of patterns and of number ranges
)

// These keywords restrict values in ways that the grammar does not follow.
// Any that is neither here nor implemented is an annotation, as the standard has it.
var unimplemented = strings.Fields(`not if contains patternProperties propertyNames minProperties maxProperties
	dependencies dependentRequired dependentSchemas unevaluatedItems unevaluatedProperties multipleOf $dynamicRef $recursiveRef`)

// implemented lists the keywords that restrict values, with the JSON types that each may have.
var implemented = map[string]string{
	"$ref": "string", "allOf": "array", "anyOf": "array", "oneOf": "array", "type": "string array", "enum": "array", "const": "",
	"properties": "object", "required": "array", "additionalProperties": "object boolean",
	"items": "object boolean", "prefixItems": "array", "minItems": "integer", "maxItems": "integer", "uniqueItems": "boolean",
	"minLength": "integer", "maxLength": "integer", "pattern": "string", "format": "string",
	"minimum": "integer number", "maximum": "integer number", "exclusiveMinimum": "integer number", "exclusiveMaximum": "integer number",
}

var allTypes = []string{"object", "array", "string", "number", "integer", "boolean", "null"}

type compiler struct {
	document any
	rules    map[*object]*rule
	open     []*object // the schemas being compiled for the current value, to find a cycle that reads nothing
	path     []string
	work     int
	err      error

	space, comma, colon *rule
	anyValue, anyChar   *rule
}

// Compile turns a JSON schema into a grammar. It refuses, by name, a keyword that it cannot enforce.
func Compile(source []byte) (*Grammar, error) {
	root, err := compile(source)
	if err != nil {
		return nil, fmt.Errorf("the JSON schema cannot be used: %w", err)
	}
	return &Grammar{root}, nil
}

func compile(source []byte) (*rule, error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxSourceBytes)
	}
	document, err := parse(source)
	if err != nil {
		return nil, err
	}
	c := &compiler{document: document, rules: map[*object]*rule{}}
	// White space is bounded, or a model that may not write what it wants could write spaces for ever.
	c.space = optional(either(literal(" "), all(literal("\n"), repeat(either(literal(" "), literal("\t")), 0, 24))))
	c.comma, c.colon = all(literal(","), c.space), all(literal(":"), optional(literal(" ")))
	c.anyChar, c.anyValue = c.characters(everyRune), either()
	c.anyValue.parts = []*rule{c.typed(newObject())}

	root := all(optional(literal(" ")), c.schema(document)) // some vocabularies start a text with a space
	if c.err != nil {
		return nil, c.err
	}
	markSatisfiable(root)
	if !root.satisfiable {
		return nil, errors.New("no value satisfies it")
	}
	return root, (&Grammar{root}).Start().err
}

// fail records the first error, and returns a rule so that compiling can unwind.
func (c *compiler) fail(format string, args ...any) *rule {
	if c.err == nil {
		c.err = fmt.Errorf("at %.200q, %s", strings.Join(append([]string{"#"}, c.path...), "/"), fmt.Sprintf(format, args...))
	}
	return either()
}

// spend counts work, and reports whether compiling may go on.
func (c *compiler) spend(work int) bool {
	c.work += work
	if c.work > maxWork {
		c.fail("it is too large once its references, patterns and ranges are expanded")
	}
	return c.err == nil
}

// inner compiles the schema of an item or a property.
func (c *compiler) inner(schema any, name string) *rule {
	outer := c.open
	c.open = nil
	defer func() { c.open = outer }()
	return c.at(schema, name)
}

func (c *compiler) at(schema any, name string) *rule {
	c.path = append(c.path, name)
	defer func() { c.path = c.path[:len(c.path)-1] }()
	if len(c.path) > maxDepth {
		return c.fail("it is nested more than %d deep", maxDepth)
	}
	return c.schema(schema)
}

func (c *compiler) schema(schema any) *rule {
	switch schema {
	case true:
		return c.anyValue
	case false:
		return either()
	}
	o := c.checked(schema)
	if slices.Contains(c.open, o) {
		return c.fail("it refers to itself with nothing in between")
	}
	if known := c.rules[o]; known != nil {
		return known
	}
	r := either()
	c.rules[o], c.open = r, append(c.open, o)
	defer func() { c.open = c.open[:len(c.open)-1] }()
	if c.spend(1) {
		r.parts = []*rule{c.keywords(o)}
	}
	return r
}

// checked returns a schema as an object whose keywords are implemented and of the right types.
func (c *compiler) checked(schema any) *object {
	o, ok := schema.(*object)
	if !ok {
		o = newObject()
		if schema == false {
			o.set("enum", []any{})
		} else if schema != true {
			c.fail("a schema must be an object or a boolean, but this is of type %s", typeOf(schema))
		}
		return o
	}
	for _, key := range o.keys {
		value, types := o.values[key], implemented[key]
		switch {
		case slices.Contains(unimplemented, key), key == "uniqueItems" && value == true:
			c.fail("the keyword %q is not implemented", key)
		case types != "" && !strings.Contains(types, typeOf(value)):
			c.fail("%q must be of type %s", key, strings.ReplaceAll(types, " ", " or "))
		default:
			continue
		}
		return newObject()
	}
	return o
}

func (c *compiler) keywords(o *object) *rule {
	switch {
	case o.has("$ref"):
		ref := o.values["$ref"].(string)
		return c.at(c.both(o.without("$ref"), c.resolve(ref)), strings.TrimPrefix(ref, "#/"))
	case o.has("allOf"):
		merged := o.without("allOf")
		for _, part := range o.values["allOf"].([]any) {
			merged = c.both(merged, part)
		}
		return c.at(merged, "allOf")
	case o.has("anyOf"):
		return c.alternatives(o, "anyOf")
	case o.has("oneOf"):
		return c.alternatives(o, "oneOf")
	case o.has("const"), o.has("enum"):
		return c.enumeration(o)
	}
	return c.typed(o)
}

func (c *compiler) resolve(ref string) any {
	pointer, err := url.PathUnescape(ref)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		c.fail("the reference %q is not a pointer into this schema", ref)
		return true
	}
	at := c.document
	for _, step := range strings.Split(pointer, "/")[1:] {
		step = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		o, isObject := at.(*object)
		list, _ := at.([]any)
		index, err := strconv.Atoi(step)
		switch {
		case isObject && o.has(step):
			at = o.values[step]
		case err == nil && index >= 0 && index < len(list):
			at = list[index]
		default:
			c.fail("the reference %q leads nowhere", ref)
			return true
		}
	}
	return at
}

func (c *compiler) alternatives(o *object, keyword string) *rule {
	r, rest := either(), o.without(keyword)
	var earlier []*object
	for i, part := range o.values[keyword].([]any) {
		merged := c.both(rest, part)
		if keyword == "oneOf" {
			if !c.spend(len(earlier)) || slices.ContainsFunc(earlier, func(other *object) bool { return !c.exclusive(merged, other, true) }) {
				return c.fail(`"oneOf" is implemented only for alternatives that differ in type, in value or in a required property's value; use "anyOf"`)
			}
			earlier = append(earlier, merged)
		}
		r.parts = append(r.parts, c.at(merged, keyword+"/"+strconv.Itoa(i)))
	}
	return r
}

// listed returns the values that const and enum permit, and whether there is either.
func listed(o *object) (values []any, found bool) {
	values, found = o.values["enum"].([]any)
	if !o.has("const") {
		return values, found
	}
	if found && !slices.ContainsFunc(values, equalTo(o.values["const"])) {
		return nil, true
	}
	return []any{o.values["const"]}, true
}

func equalTo(a any) func(any) bool {
	return func(b any) bool {
		x, isNumber := a.(json.Number)
		if y, alsoNumber := b.(json.Number); isNumber && alsoNumber {
			first, _ := x.Float64()
			second, _ := y.Float64()
			return first == second
		}
		return reflect.DeepEqual(a, b)
	}
}

func (c *compiler) enumeration(o *object) *rule {
	values, _ := listed(o)
	rest, types := o.without("const", "enum", "type"), c.types(o)
	var filter *Grammar // for the rare schema that restricts its listed values further
	if restricts(rest) {
		filter = &Grammar{c.typed(rest)}
		markSatisfiable(filter.root)
	}
	r := either()
	for _, value := range values {
		kind := typeOf(value)
		if !slices.Contains(types, kind) {
			continue
		}
		if filter != nil {
			if kind == "object" || kind == "array" {
				return c.fail(`an %s in "enum" or "const" is not implemented beside other keywords than "type"`, kind)
			}
			m := filter.Start()
			if !c.spend(10) || m.Accept([]byte(spell(value))) != nil || !m.Complete() {
				continue
			}
		}
		r.parts = append(r.parts, c.constant(value))
	}
	return r
}

func (c *compiler) constant(value any) *rule {
	if !c.spend(1) {
		return either()
	}
	var members []*rule
	brackets := "[]"
	switch value := value.(type) {
	case *object:
		brackets = "{}"
		for _, key := range value.keys {
			members = append(members, c.comma, all(c.constant(key), c.colon, c.constant(value.values[key])))
		}
	case []any:
		for _, item := range value {
			members = append(members, c.comma, c.constant(item))
		}
	default:
		text := spell(value)
		c.spend(len(text) / 16)
		return literal(text)
	}
	return c.enclosed(brackets, all(members[min(1, len(members)):]...))
}

func (c *compiler) enclosed(brackets string, content *rule) *rule {
	return all(literal(brackets[:1]), c.space, content, c.space, literal(brackets[1:]))
}

// types lists the types that a schema permits. Where that has "number", it has "integer" too.
func (c *compiler) types(o *object) (types []string) {
	if !o.has("type") {
		return allTypes
	}
	names, isList := o.values["type"].([]any)
	if !isList {
		names = []any{o.values["type"]}
	}
	for _, name := range names {
		if text, _ := name.(string); !slices.Contains(allTypes, text) {
			c.fail("%v is not a type", name)
		}
	}
	for _, name := range allTypes {
		if slices.Contains(names, any(name)) || name == "integer" && slices.Contains(types, "number") {
			types = append(types, name)
		}
	}
	return types
}

func (c *compiler) typed(o *object) *rule {
	r, types := either(), c.types(o)
	if !o.has("type") && o.has("properties") {
		types = []string{"object"} // other values are valid too, but are surely not what was meant
	}
	for _, name := range types {
		switch name {
		case "object":
			r.parts = append(r.parts, c.object(o))
		case "array":
			r.parts = append(r.parts, c.array(o))
		case "string":
			r.parts = append(r.parts, c.string(o))
		case "number", "integer":
			r.parts = append(r.parts, c.number(o, name == "number"))
		case "boolean":
			r.parts = append(r.parts, literal("true"), literal("false"))
		case "null":
			r.parts = append(r.parts, literal("null"))
		}
	}
	return r
}

// count returns a keyword such as minItems, or absent if the schema lacks it.
func (c *compiler) count(o *object, keyword string, absent int) int {
	if !o.has(keyword) {
		return absent
	}
	count, _ := o.values[keyword].(json.Number).Float64()
	if count < 0 {
		c.fail("%q is negative", keyword)
	}
	return int(min(max(count, 0), math.MaxInt32))
}

func propertiesOf(o *object) *object {
	properties, _ := o.values["properties"].(*object)
	return cmp.Or(properties, newObject())
}

// subschema returns a keyword such as items, whose absence permits anything.
func subschema(o *object, keyword string) any { return cmp.Or(o.values[keyword], any(true)) }

func (c *compiler) object(o *object) *rule {
	properties, additional := propertiesOf(o).without(), subschema(o, "additionalProperties")
	names, _ := o.values["required"].([]any)
	required := map[string]bool{}
	for _, name := range names {
		key, isText := name.(string)
		if !isText {
			return c.fail(`"required" must list strings`)
		}
		required[key] = true
		if !properties.has(key) {
			properties.set(key, additional)
		}
	}
	if len(properties.keys) == 0 && (!o.has("properties") || o.has("additionalProperties")) {
		member := all(c.string(newObject()), c.colon, c.inner(additional, "additionalProperties"))
		return either(literal("{}"), c.enclosed("{}", all(member, repeat(all(c.comma, member), 0, unbounded))))
	}
	// From the last property back: the members if none came before, and if some did.
	first, later := either(), all()
	for _, key := range slices.Backward(properties.keys) {
		member := all(c.constant(key), c.colon, c.inner(properties.values[key], "properties/"+key))
		if required[key] {
			first, later = all(member, later), all(c.comma, member, later)
		} else {
			first, later = either(all(member, later), first), either(all(c.comma, member, later), later)
		}
	}
	if len(required) == 0 {
		return either(literal("{}"), c.enclosed("{}", first))
	}
	return c.enclosed("{}", first)
}

func (c *compiler) array(o *object) *rule {
	low, high := c.count(o, "minItems", 0), c.count(o, "maxItems", unbounded)
	prefix, _ := o.values["prefixItems"].([]any)
	var items []*rule
	for i, schema := range prefix {
		items = append(items, c.inner(schema, "prefixItems/"+strconv.Itoa(i)))
	}
	item := c.inner(subschema(o, "items"), "items")
	if len(items) == 0 {
		items = []*rule{item}
	}
	more := unbounded
	if high != unbounded {
		items = items[:min(len(items), high)]
		more = high - len(items)
	}
	content := either()
	rest := repeat(all(c.comma, item), max(low-len(items), 0), more)
	for i, next := range slices.Backward(items) {
		content = all(next, rest)
		rest = all(c.comma, content)
		if i >= low {
			rest = optional(rest)
		}
	}
	if low == 0 {
		return either(literal("[]"), c.enclosed("[]", content))
	}
	return c.enclosed("[]", content)
}
