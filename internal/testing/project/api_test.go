package project

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/record"
)

// typeText formats a type without the names of parameters, which may change.
func typeText(t types.Type) string {
	s, is := t.(*types.Signature)
	if !is {
		return types.TypeString(t, (*types.Package).Name)
	}
	tuple := func(of *types.Tuple) string {
		var all []string
		for v := range of.Variables() {
			all = append(all, typeText(v.Type()))
		}
		return strings.Join(all, ", ")
	}
	text := "func"
	for p := range s.TypeParams().TypeParams() {
		text += fmt.Sprintf("[%v %s]", p, typeText(p.Constraint()))
	}
	return strings.TrimSuffix(fmt.Sprintf("%s(%s%s) (%s)", text, tuple(s.Params()), map[bool]string{true: "..."}[s.Variadic()], tuple(s.Results())), " ()")
}

// features returns a line for each property of a declaration that a program can depend on.
func features(name string, o types.Object) []string {
	switch o := o.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %v", name, typeText(o.Type()), o.Val())}
	case *types.Var:
		return []string{name + " var " + typeText(o.Type())}
	case *types.Func:
		return []string{name + " " + typeText(o.Type())}
	}
	t := o.Type()
	lines, embeds := []string{name + " type " + typeText(t.Underlying())}, map[int]bool{}
	switch u := t.Underlying().(type) {
	case *types.Interface: // users may implement it, so a new method would break them
		if u.NumMethods() > 0 {
			lines[0] = name + " type interface"
		}
		for m := range u.Methods() {
			if m.Exported() {
				lines[0] += "; " + m.Name() + " " + typeText(m.Type())
			}
		}
	case *types.Struct:
		lines[0] = name + " type struct"
		for i := range u.NumFields() {
			if f := u.Field(i); f.Exported() {
				embeds[i], lines = f.Embedded(), append(lines, fmt.Sprintf("%s.%s %s %s", name, f.Name(), map[bool]string{true: "embeds", false: "field"}[f.Embedded()], typeText(f.Type())))
			}
		}
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if path := m.Index(); m.Obj().Exported() && (len(path) == 1 || !embeds[path[0]]) {
			lines = append(lines, fmt.Sprintf("%s.%s %s", name, m.Obj().Name(), typeText(m.Type())))
		}
	}
	return lines
}

func TestThePublicAPIIsAsRecorded(t *testing.T) {
	exports, public := map[string]string{}, []string(nil)
	for _, p := range list(t, module+"/...") {
		if p.Name != "main" && p.Name != "bench" && !strings.Contains(p.ImportPath, "/internal/") {
			public = append(public, p.ImportPath)
		}
	}
	for _, p := range list(t, append([]string{"-export"}, public...)...) {
		exports[p.ImportPath] = p.Export
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var lines []string
	for _, path := range public {
		p := ebbtest.Must(compiled.Import(path))
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				lines = append(lines, features(p.Name()+"."+name, p.Scope().Lookup(name))...)
			}
		}
	}
	record.Check(t, "../../../api/go.txt", lines)
}
