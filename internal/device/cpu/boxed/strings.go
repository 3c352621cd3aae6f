package boxed

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Operators that only move strings work on integer references to them. A reference holds the string's
// index in its low indexBits, and above them the number of its input, counted from 1. So 0 means the
// empty string.
const indexBits = 45

func init() {
	maps.Copy(operators, map[string]func(*call){
		"NumberStrings": func(c *call) {
			each(c, c.text(0).Shape, func(i int) int64 { return int64(c.Int("source", 0)<<indexBits | i) })
		},
		"PickStrings": pick,
		"StringEqual": func(c *call) {
			shape, pair := c.pairs()
			each(c, shape, func(i int) bool { a, b := pair(i); return a == b })
		},
		"StringConcat": func(c *call) {
			shape, pair := c.pairs()
			c.strings(shape, func(i int) string { a, b := pair(i); return a + b })
		},
		"RegexFullMatch": match, "StringNormalizer": normalize, "StringSplit": splitStrings, "ToString": format, "FromString": parse, "TfIdfVectorizer": vectorize,
	})
}

func (c *call) text(input int) box.Strings { return box.OpenStrings(c.in[input].Data) }

func pick(c *call) {
	sources := make([]box.Strings, len(c.in))
	for i := 1; i < len(sources); i++ {
		sources[i] = c.text(i)
	}
	c.strings(c.in[0].Shape, func(i int) string {
		if n := index(c.in[0], i); n != 0 {
			return sources[n>>indexBits].At(n & (1<<indexBits - 1))
		}
		return ""
	})
}

// pairs broadcasts two inputs.
func (c *call) pairs() (tensor.Shape, func(i int) (a, b string)) {
	x, y := c.text(0), c.text(1)
	shape, ok := tensor.Broadcast(x.Shape, y.Shape)
	if !c.require(ok, "shapes %v and %v do not broadcast", x.Shape, y.Shape) {
		return nil, nil
	}
	left, right := tensor.RowMajor(x.Shape).Broadcast(shape), tensor.RowMajor(y.Shape).Broadcast(shape)
	return shape, func(i int) (a, b string) { return x.At(left.Offset(i)), y.At(right.Offset(i)) }
}

func match(c *call) {
	pattern, err := regexp.Compile(c.Text("pattern", ""))
	if x := c.text(0); c.require(err == nil, "its pattern: %w", err) {
		pattern.Longest()
		each(c, x.Shape, func(i int) bool { return slices.Equal(pattern.FindStringIndex(x.At(i)), []int{0, len(x.At(i))}) })
	}
}

func normalize(c *call) {
	x, stop := c.text(0), map[string]bool{}
	same := func(s string) string { return s }
	fold, change := strings.ToLower, map[string]func(string) string{"NONE": same, "LOWER": strings.ToLower, "UPPER": strings.ToUpper}[c.Text("case_change_action", "NONE")]
	if c.Flag("is_case_sensitive") {
		fold = same
	}
	for _, word := range graph.Get[[]string](c.Attrs, "stopwords", nil) {
		stop[fold(word)] = true
	}
	c.require(change != nil, "its case_change_action should be NONE, LOWER or UPPER")
	if !c.require(len(x.Shape) == 1 || len(x.Shape) == 2 && x.Shape[0] == 1, "its input has shape %v, and should be one row", x.Shape) {
		return
	}
	kept, next := 0, 0
	for i := range x.Shape.Len() {
		if !stop[fold(x.At(i))] {
			kept++
		}
	}
	c.strings(append(x.Shape[:len(x.Shape)-1:len(x.Shape)-1], max(kept, 1)), func(int) string {
		if kept == 0 {
			return ""
		}
		for next++; stop[fold(x.At(next-1))]; {
			next++
		}
		return change(x.At(next - 1))
	})
}

// pieces splits s at most maxSplits times: at delimiter, or at runs of white space if delimiter is
// empty.
func pieces(s, delimiter string, maxSplits int) (all []string) {
	if delimiter != "" {
		return strings.SplitN(s, delimiter, min(maxSplits, len(s))+1)
	}
	for s = strings.TrimSpace(s); s != ""; {
		end := strings.IndexFunc(s, unicode.IsSpace)
		if end < 0 || len(all) == maxSplits {
			end = len(s)
		}
		all, s = append(all, s[:end]), strings.TrimSpace(s[end:])
	}
	return all
}

func splitStrings(c *call) {
	x, maxSplits, widest := c.text(0), c.Int("maxsplit", -1), 0
	if maxSplits < 0 {
		maxSplits = math.MaxInt
	}
	row := func(i int) []string { return pieces(x.At(i), c.Text("delimiter", ""), maxSplits) }
	for i := range x.Shape.Len() {
		widest = max(widest, len(row(i)))
	}
	var current []string
	c.strings(slices.Concat(x.Shape, []int{widest}), func(i int) string {
		if i%widest == 0 {
			current = append(row(i/widest), "")
		}
		return current[min(i%widest, len(current)-1)]
	})
	each(c, x.Shape, func(i int) int64 { return int64(len(row(i))) })
}

func format(c *call) {
	x := c.in[0]
	if !c.require(tensor.Convertible(x.Type), "%v cannot become text", x.Type) {
		return
	}
	c.strings(x.Shape, func(i int) string {
		one := &tensor.Dense{Type: x.Type, Data: x.Data[i*x.Type.Size():][:x.Type.Size()]}
		switch {
		case x.Type == tensor.Uint64:
			return fmt.Sprint(tensor.Values[uint64](one)[0])
		case !tensor.IsFloat(x.Type) && !tensor.IsTinyFloat(x.Type):
			return fmt.Sprint(tensor.Values[int64](one)[0])
		}
		return strings.NewReplacer("+Inf", "INF", "Inf", "INF").Replace(strconv.FormatFloat(tensor.Values[float64](one)[0], 'g', -1, max(tensor.Bits(x.Type), 32)))
	})
}

func parse(c *call) {
	x, t := c.text(0), tensor.DType(c.Int("to", 0))
	out := c.result(t, x.Shape...)
	for i := 0; i < len(out)/t.Size() && c.err == nil; i++ {
		text := strings.TrimSpace(x.At(i))
		amount, err := strconv.ParseFloat(text, 64)
		number := tensor.Scalar(amount)
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil && !tensor.IsFloat(t) {
			number = tensor.Scalar(whole)
		} else if large, err := strconv.ParseUint(text, 10, 64); err == nil {
			number = tensor.Scalar(large)
		}
		c.require(err == nil || errors.Is(err, strconv.ErrRange), "%.40q is not a number", text)
		tensor.Convert(t, out[i*t.Size():], number.Type, number.Data)
	}
}

// grams maps each n-gram of the pool, with its words quoted, to its position in the result.
func (c *call) grams() map[string]int {
	pool, starts, places := slices.Clone(graph.Get[[]string](c.Attrs, "pool_strings", nil)), c.Ints("ngram_counts"), c.Ints("ngram_indexes")
	for _, word := range c.Ints("pool_int64s") {
		pool = append(pool, strconv.Itoa(word))
	}
	grams, ends := map[string]int{}, append(slices.Clone(starts), len(pool))
	c.require(slices.IsSorted(ends) && ends[0] >= 0 && len(places) > 0 && slices.Min(places) >= 0, "its ngram_counts and ngram_indexes do not suit its pool")
	for n := 0; n < len(starts) && c.err == nil; n++ {
		for gram := range slices.Chunk(pool[ends[n]:ends[n+1]], n+1) {
			if c.require(len(places) > 0, "it has too few ngram_indexes") {
				grams[fmt.Sprintf("%q", gram)], places = places[0], places[1:]
			}
		}
	}
	return grams
}

func vectorize(c *call) {
	shape, word := c.in[0].Shape, func(i int) string { return strconv.Itoa(index(c.in[0], i)) }
	if t := c.in[0].Type; t == tensor.String {
		shape, word = c.text(0).Shape, c.text(0).At
	} else {
		c.require(t == tensor.Int32 || t == tensor.Int64, "it does not take elements of type %v", t)
	}
	grams, mode := c.grams(), c.Text("mode", "")
	c.require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "its mode should be TF, IDF or TFIDF")
	if !c.require(len(shape) == 1 || len(shape) == 2, "its input cannot have shape %v", shape) {
		return
	}
	length, width, weights := shape[len(shape)-1], slices.Max(c.Ints("ngram_indexes"))+1, graph.Get[[]float32](c.Attrs, "weights", nil)
	out := tensor.As[float32](c.result(tensor.Float32, slices.Concat(shape[:len(shape)-1], []int{width})...))
	clear(out)
	for start := 0; start < shape.Len() && out != nil; start++ {
		for step := 1; step <= min(c.Int("max_skip_count", 0), length)+1; step++ {
			var gram []string
			for i := start; i/length == start/length && len(gram) < c.Int("max_gram_length", 0); i += step {
				gram = append(gram, word(i))
				if place, counts := grams[fmt.Sprintf("%q", gram)]; counts && len(gram) >= c.Int("min_gram_length", 0) && (step == 1 || len(gram) > 1) {
					out[start/length*width+place]++
				}
			}
		}
	}
	for i := 0; i < len(out) && mode != "TF"; i++ {
		if mode == "IDF" {
			out[i] = min(out[i], 1)
		}
		if i%width < len(weights) {
			out[i] *= weights[i%width]
		}
	}
}
