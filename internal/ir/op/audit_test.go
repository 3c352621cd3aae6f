package op_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// implementation returns the source of the packages that read attributes.
func implementation(t *testing.T) string {
	var source strings.Builder
	root := os.DirFS("../..")
	for _, dir := range []string{"ir", "compile", "device"} {
		ebbtest.Check(t, fs.WalkDir(root, dir, func(name string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
				source.Write(ebbtest.Must(fs.ReadFile(root, name)))
			}
			return err
		}))
	}
	return source.String()
}

// The table writes an attribute as name:kind, so its name alone in quotes is code that reads it.
func TestEveryAttributeIsReadOrIsAHint(t *testing.T) {
	quoted := map[string]bool{}
	for _, text := range regexp.MustCompile(`"\w+"`).FindAllString(implementation(t), -1) {
		quoted[strings.Trim(text, `"`)] = true
	}
	// isRead allows for a name that the code joins from two parts, as in "transBatch" + side.
	isRead := func(name string) bool {
		for i := range name {
			if quoted[name[i:]] && (i == 0 || quoted[name[:i]]) {
				return true
			}
		}
		return false
	}
	for _, name := range op.Names() {
		def := op.Lookup(name)
		for spec := range strings.FieldsSeq(def.Attrs) {
			attr, _, _ := strings.Cut(spec, ":")
			if strings.Contains(name, "TreeEnsemble") { // which renames its attributes before it reads them
				attr = strings.Replace(strings.TrimSuffix(attr, "_as_tensor"), "class_", "target_", 1)
			}
			if !isRead(attr) && !slices.Contains(op.Hints, attr) {
				t.Errorf("%s accepts the attribute %s, which nothing reads: implement it, or take it out of the table", name, attr)
			}
		}
	}
}
