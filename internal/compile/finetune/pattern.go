package finetune

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gobwas/glob"
)

// A range of layers is one number, or two with dots between them, of which either may be left out.
var layerRange = regexp.MustCompile(`^layer:(-?\d{1,9})?(\.\.)?(-?\d{1,9})?$`)

// Select returns the indexes of the weights that match a pattern. That is either a range of layers, such as "layer:3",
// "layer:1..10" or "layer:-2..", where negative numbers count from the end, or a name in which * matches any text.
// A name may be that of the weight, of its node, of its layer or of a module around that, or what
// PyTorch would call the weight.
func (s *Survey) Select(pattern string) (selected []int, err error) {
	matches, err := s.compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("the pattern %q: %w", pattern, err)
	}
	for i := range s.Weights {
		if matches(&s.Weights[i]) {
			selected = append(selected, i)
		}
	}
	return selected, nil
}

func (s *Survey) compile(pattern string) (func(*Weight) bool, error) {
	if parts := layerRange.FindStringSubmatch(pattern); parts != nil && (parts[2] != "" || parts[1] != "" && parts[3] == "") {
		first, last := s.layerNumber(parts[1], 1), s.layerNumber(parts[3], len(s.Layers))
		if parts[2] == "" {
			last = first
		}
		return func(w *Weight) bool {
			return slices.ContainsFunc(w.Uses, func(u Use) bool { return u.Layer.Number >= first && u.Layer.Number <= last })
		}, nil
	}
	compiled, err := compileName(pattern)
	return func(w *Weight) bool { return slices.ContainsFunc(w.names(), compiled.Match) }, err
}

func (s *Survey) layerNumber(digits string, otherwise int) int {
	number, err := strconv.Atoi(digits)
	switch {
	case err != nil:
		return otherwise
	case number < 0:
		return len(s.Layers) + 1 + number
	}
	return number
}

// compileName compiles a pattern in which only * is special, since the names of weights
// may contain brackets and the other characters of glob syntax.
func compileName(pattern string) (*glob.Pattern, error) {
	return glob.Compile(strings.ReplaceAll(glob.QuoteMeta(pattern), `\*`, "*"))
}

// MatchesName reports whether a pattern matches one name.
func MatchesName(pattern, name string) bool {
	compiled, err := compileName(pattern)
	return err == nil && compiled.Match(name)
}

// names returns all that a pattern may call the weight.
func (w *Weight) names() []string {
	names := []string{w.Name}
	for _, u := range w.Uses {
		if u.Layer.Node != "" {
			names = append(names, u.Layer.Node)
		}
		path := u.Layer.Name
		if path != "" && !strings.HasPrefix(w.Name, path+".") {
			names = append(names, path+map[bool]string{false: ".weight", true: ".bias"}[u.Bias])
		}
		for ; path != ""; path = path[:max(strings.LastIndex(path, "."), 0)] {
			names = append(names, path)
		}
	}
	return names
}
