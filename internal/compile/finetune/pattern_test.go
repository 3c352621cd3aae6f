package finetune

import "testing"

func TestOnlyAStarIsSpecialInAPattern(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"layer1.*", "layer1.0/conv.weight", true},
		{"layer1.*", "layer10.weight", false},
		{"*.bias", "fc.bias.1", false},
		{"a*a", "a", false},
		{"*b**c*", "ab\nc", true},
		{"w[0]", "w[0]", true},
		{"w[0]", "w0", false},
		{"w?", "w1", false},
		{"{a,b", "{a,b", true},
		{`a\*`, `a\b`, true},
		{"", "a", false},
	} {
		pattern, err := compileName(c.pattern)
		if err != nil || pattern.Match(c.name) != c.want {
			t.Errorf("%q against %q: want %v, with error %v", c.pattern, c.name, c.want, err)
		}
	}
}
