package data_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// strict returns the options that ebb train has for a model of two features and three classes.
func strict(change func(*data.Options)) data.Options {
	o := data.Options{Strict: true, Inputs: []data.Column{{Type: ebb.Float32, Shape: []int{2}}}, Output: []int{3}, Warn: func(string) {}}
	if change != nil {
		change(&o)
	}
	return o
}

// trees writes six rows by a format, which gets the row's number from 1, its two features, its class's name and that class's index.
func trees(format string) string {
	var text strings.Builder
	for i, row := range [][2]string{{"1.5", "20"}, {"-3", "4.25"}, {"5", "61"}, {"0.5", "7"}, {"8", "-2"}, {"2", "9"}} {
		line := strings.NewReplacer("N", fmt.Sprint(i+1), "A", row[0], "B", row[1], "K", []string{"oak", "elm", "ash"}[i%3], "I", fmt.Sprint(2-i%3), "J", fmt.Sprint(3-i%3))
		text.WriteString(line.Replace(format) + "\n")
	}
	return text.String()
}

const (
	treeFeatures = "float32[6,2][1.5 20 -3 4.25 5 61 0.5 7 8 -2 2 9] "
	treeExamples = treeFeatures + "int64[6][2 1 0 2 1 0]"
)

func TestWhatProgramsWriteIsReadAsItWasMeant(t *testing.T) {
	t.Chdir(t.TempDir())
	for writer, text := range map[string]string{
		"pandas":                  ",a,b,kind\n" + trees("N,A,B,K"),
		"pandas, twice":           ",Unnamed: 0,a,b,kind\n" + trees("N,N,A,B,K"),
		"pandas, float labels":    "a,b,y\n" + trees("A,B,I.0"),
		"R's write.csv2":          `"";"a";"b";"kind"` + "\n" + strings.ReplaceAll(trees(`"N";A;B;"K"`), ".", ","),
		"R's write.table":         `"a" "b" "kind"` + "\n" + trees(`"N" A B "K"`),
		"R, with names of rows":   "a,b,kind\n" + trees("tree N,A,B,K"),
		"numpy.savetxt":           "# a b label\n" + trees("Ae+00 Be+00 I.000e+00"),
		"Numbers":                 "Table 1\n\na,b,kind,,\n" + trees("A,B,K,,") + ",,,,\n",
		"Excel, with two headers": "Sizes,,Tree\na,b,label\n" + trees("A,B,K"),
		"comments":                "# from the survey, 2026\n# by hand\n" + trees("A,B,K"),
		"an identifier":           "a,TreeId,b,kind\n" + trees("A,10N7,B,K"),
		"an identifier last":      "a,b,kind,ID\n" + trees("A,B,I,N"),
		"a target first":          "target,b,a\n" + trees("I,A,B"),
		"classes from 1":          "a,b,kind\n" + trees("A,B,J"),
		"years beside a label":    "1990,2000,label\n" + trees("A,B,K"),
	} {
		if got := contents(t, ebbtest.Write(t, "t.csv", text), strict(nil)); !strings.HasSuffix(got, treeExamples) {
			t.Errorf("%s: got %s", writer, got)
		}
	}
	expect(t, ebbtest.Write(t, "excel.txt", "a\tb\tkind\n"+trees("A\tB\tK")), strict(nil), treeExamples)
}

func TestAnAmbiguousTableNamesItsPlaceAndTheFlagThatSettlesIt(t *testing.T) {
	t.Chdir(t.TempDir())
	const header = "a,b,kind\n"
	plain := header + trees("A,B,K")
	skip := func(line int) func(*data.Options) {
		return func(o *data.Options) { o.Table.SkipLine = func(n int) bool { return n == line } }
	}
	hasHeader := func(o *data.Options) { o.Table.Header = true }
	for _, c := range []struct {
		text, place, flag string
		settle            func(*data.Options)
		want              string
	}{
		{"0,1,2\n" + trees("A,B,I"), "line 1", "--header", hasHeader, treeExamples},
		{"0,1,0\n" + trees("A,B,I"), "line 1", "--header", hasHeader, treeExamples},
		{",0,1,2\n" + trees("N,A,B,I"), "line 1", "--header", hasHeader, treeExamples},
		{"\n2024,2025,tree\n" + trees("A,B,K"), "line 2", "--header", hasHeader, treeExamples},
		{"700.5,450.5,tree\n" + trees("A,B,K") + trees("A,B,K"), "line 1", "--header", hasHeader, "[ash elm oak]"},
		{"0,1,2\n" + trees("A,B,I"), "line 1", "--no-header", func(o *data.Options) { o.Table.NoHeader = true }, "[7,2][0 1 1.5"},
		{"1cm,2cm,oak\n" + trees("A,B,K"), "line 1", "--skip-lines 1", skip(1), treeExamples},
		{header + "m,cm,\n" + trees("A,B,K"), "line 2", "--skip-lines 2", skip(2), treeExamples},
		{plain + "1,2,TOTAL:\n", "line 8", "--ignore-label", func(o *data.Options) { o.Classes.Ignore = []string{"TOTAL:"} }, treeExamples},
		{plain + "2.3,16.5,Mean\n", "line 8", "--skip-lines 8", skip(8), treeExamples},
		{plain + "14,99.25,Yhteensä\n", "line 8", "--skip-lines 8", skip(8), treeExamples},
		{"," + header + trees("N,A,B,I") + "Total,1,1,2\n", "line 8", "--skip-lines 8", skip(8), treeExamples},
		{plain + "1,2,#N/A\n", "line 8", "--ignore-label", func(o *data.Options) { o.Table.SkipMissing = true }, treeExamples},
		{strings.ReplaceAll(plain, "ash", "None"), "line 4", "--keep-label", func(o *data.Options) { o.Classes.Keep = []string{"None"} }, "[None elm oak]"},
		{plain + "1,2,o\u200bak\n", "line 8", "--keep-label", skip(8), treeExamples},
		{plain + "1,2,\xe9rable\n", "line 8", "UTF-8", skip(8), treeExamples},
		{"1,,oak\n" + trees("A,B,K"), "line 1: column 2", "--missing skip", func(o *data.Options) { o.Table.SkipMissing = true }, treeExamples},
		{plain + "NA,2,oak\n", `line 8: column "a"`, "--missing mean", func(o *data.Options) { o.Table.MissingAsNaN = true }, "2 9 NaN 2]"},
		{"n,a,kind\n" + trees("N,A,K"), `column "n"`, "--keep n", func(o *data.Options) { o.Table.Keep = []string{"N"} }, "[1 1.5 2 -3"},
		{trees("A,B,N,K"), "column 3", "--drop 3", func(o *data.Options) { o.Table.Drop = []string{"3"} }, treeExamples},
		{"id,a,kind\n" + trees("N0,A,K"), `column "id"`, "--keep id", func(o *data.Options) { o.Table.Features = []string{"a", "id"} }, "[1.5 10 -3 20"},
		{"a,b,,kind\n" + trees("A,B,7,K"), "line 2: column 3", "--drop 3", func(o *data.Options) { o.Table.Drop = []string{"3"} }, treeExamples},
		{"a,wood,grade\n" + trees("A,K,I"), `"wood"`, "--label grade", func(o *data.Options) { o.Table.Ordinal = []string{"wood=oak:elm:ash"} }, "[1.5 0 -3 1 5 2 0.5 0 8 1 2 2] int64[6][2 1 0"},
		{"class,a,b,wood\n" + trees("I,A,B,K"), `"class"`, "--label class", func(o *data.Options) { o.Table.Drop = []string{"wood"} }, treeExamples},
		{"label,a,b,Label\n" + trees("I,A,B,0"), `"Label"`, "--label 1", func(o *data.Options) { o.Label, o.Table.Features = "1", []string{"2-3"} }, treeExamples},
		{trees("I,B,0"), "column 3", "--label", func(o *data.Options) { o.Label = "1" }, "int64[6][2 1 0 2 1 0]"},
		{header + "1.250,2,oak\n875,3,elm\n", `line 2: "1.250" in column "a"`, "--decimal comma", func(o *data.Options) { o.Table.Decimal = ',' }, "[1250 2 875 3]"},
		{"a;b;kind\n1,250;0,5;oak\n875;3;elm\n", "line 2", "--decimal comma", func(o *data.Options) { o.Table.Decimal = ',' }, "[1.25 0.5 875 3]"},
		{"a\tb\tkind\n1.251\t2\toak\n7.125\t3\telm\n", "line 2", "--decimal point", func(o *data.Options) { o.Table.Decimal = '.' }, "[1.251 2 7.125 3]"},
		{"a;b;kind\n1\u202f250,5;2;oak\n-1.000.000;3;elm\n", "line 2", "--decimal", func(o *data.Options) { o.Table.Decimal = ',' }, "[1250 2 -1e+06 3]"},
		{header + trees("A,B,J0"), "line 2: the label 30", "--class-names", func(o *data.Options) { o.Classes.Names = []string{"10", "20", "30"} }, treeExamples},
		{plain + "1,2,yew\n", `"yew", first at line 8`, "--new-head", func(o *data.Options) { o.Classes.Any = true }, "[ash elm oak yew]"},
		{"a,b,label,\n" + strings.Replace(trees("A,B,K,"), "oak,", `oak,"5 inches`, 1), "line 2", "--no-quotes", func(o *data.Options) { o.Table.NoQuotes, o.Table.Drop = true, []string{"4"} }, treeExamples},
	} {
		file := ebbtest.Write(t, "t.csv", c.text)
		for _, words := range []string{"t.csv", c.place, c.flag} {
			expect(t, file, strict(nil), words)
		}
		expect(t, file, strict(c.settle), c.want)
	}
}

func TestOrdinaryTablesRaiseNoDoubt(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{
		"1,2,0\n3,4,1\n5,6,2\n",
		"x,y,kind\n3,4,oak\n9,1,elm\n",
		"a,b,rating\n" + strings.ReplaceAll(trees("A,B,K"), "ash", "average"),
		"a,b,kind\n1.250,2.125,oak\n875.000,3.500,elm\n",
		"a,b,kind\n1.251,0.5,oak\n875,3,elm\n",
		"year,a,kind\n" + trees("200N,A,K"),
		"kind,a,count\n" + trees("K,A,N00"),
		"a,tall,kind\n1,TRUE,oak\n2,False,elm\n",
	} {
		expect(t, ebbtest.Write(t, "t.csv", text), strict(nil), "] int64[")
	}
}

func TestWithoutStrictADoubtIsAWarning(t *testing.T) {
	var warnings []string
	o := data.Options{Warn: func(message string) { warnings = append(warnings, message) }}
	expect(t, ebbtest.Write(t, t.TempDir()+"/t.csv", "id,a,kind\n"+trees("N,A,K")), o, "float32[6,2][1 1.5 2 -3")
	if len(warnings) != 1 || !strings.Contains(warnings[0], `column "id"`) {
		t.Errorf("the warnings are %q", warnings)
	}
}

func TestTheOldReadingKeepsItsMistakes(t *testing.T) {
	t.Chdir(t.TempDir())
	old := strict(func(o *data.Options) {
		o.Version1, o.Warn = true, func(message string) { t.Error(message) }
	})
	for text, want := range map[string]string{
		"a,wood,target\n1.5,oak,0\n2,elm,1\n":   "[elm oak] float32[2,2][1.5 0 2 1] int64[2][1 0]",
		"id,a,label\n0,5,NA\n1,6,Total\n":       "[NA Total] float32[2,2][0 5 1 6] int64[2][0 1]",
		"0,1,2\n0.5,1.5,0\n":                    "[0 1 2] float32[2,2][0 1 0.5 1.5] int64[2][2 0]",
		"1,,3,oak\n4,5,6,elm\n":                 "[elm oak] float32[2,2][1 3 4 6] int64[2][1 0]",
		"a\tb\tc\n1.200\t2\tx\n900\t3\ty\n":     "[x y] float32[2,2][1.2 2 900 3] int64[2][0 1]",
		"a,b,label\n1,2,1\n3,4,3\n":             "[0 1 2 3] float32[2,2][1 2 3 4] int64[2][1 3]",
		"a,b,label\n1,2,-1\n3,4,-1.0\n5,6,10\n": "[-1 -1.0 10] float32[3,2][1 2 3 4 5 6] int64[3][0 1 2]",
	} {
		expect(t, ebbtest.Write(t, "t.csv", text), old, want)
	}
}

func TestLabelsForEachLoss(t *testing.T) {
	t.Chdir(t.TempDir())
	binary := func(outputs int, label string) func(*data.Options) {
		return func(o *data.Options) { o.Binary, o.Output, o.Label = true, []int{outputs}, label }
	}
	soft := func(o *data.Options) { o.Label = "p,q,r" }
	for _, c := range []struct {
		text   string
		change func(*data.Options)
		want   string
	}{
		{"a,b,p,q,r\n1,2,0.5,0.25,0.25\n", soft, "[p q r] float32[1,2][1 2] float32[1,3][0.5 0.25 0.25]"},
		{"a,b,p,q,r\n1,2,1,1,0\n", soft, "line 2: the probabilities of its classes add up to 2, not 1"},
		{"a,b,p,q,r\n1,2,1,TRUE,0\n", binary(3, "3-5"), "float32[1,3][1 1 0]"},
		{"a,b,p,q,r\n1,2,1,7,0\n", binary(3, "3-5"), "line 2: its label has 7"},
		{"a,b,p,q\n1,2,1,0\n", binary(3, "p,q"), "the model has 3 outputs"},
		{"a,b,label\n1,2,x;z\n3,4,\n5,6,\"['y', 'x']\"\n", binary(3, ""), "[x y z] float32[3,2][1 2 3 4 5 6] float32[3,3][1 0 1 0 0 0 1 1 0]"},
		{"a,b,label\n1,2,yes\n3,4,no\n", binary(1, ""), "[no yes] float32[2,2][1 2 3 4] float32[2][1 0]"},
		{"a,b,label\n1,2,2\n3,4,1\n", binary(1, ""), "[1 2] float32[2,2][1 2 3 4] float32[2][1 0]"},
		{"a,b,label\n1,2,0.75\n3,4,0\n", binary(1, ""), "float32[2][0.75 0]"},
		{"a,b,label\n" + trees("A,B,K"), binary(1, ""), "1 output, for two classes"},
		{"a,b,p,q\n1,2,30,-4\n", func(o *data.Options) { o.Regression, o.Output, o.Label = true, []int{2}, "q,p" }, "float32[1,2][-4 30]"},
		{"a,b,label\n" + trees("A,B,I"), func(o *data.Options) { o.Classes.Names = []string{"x", "y", "z"} }, "[x y z] " + treeExamples},
		{"a,b,label\n1,2,oak\n", func(o *data.Options) { o.Classes.Preferred = []string{"ash", "elm", "oak"} }, "int64[1][2]"},
		{"a,b,label\n1,2,10\n3,4,9\n", func(o *data.Options) { o.Classes.Any = true }, "[9 10] float32[2,2][1 2 3 4] int64[2][1 0]"},
	} {
		expect(t, ebbtest.Write(t, "t.csv", c.text), strict(c.change), c.want)
	}
}

func TestASecondTableIsEncodedLikeTheFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	o := data.Options{Strict: true, Label: "y", Table: data.TableOptions{OneHot: []string{"wood"}}}
	first := ebbtest.Must(data.CSV(ebbtest.Write(t, "1.csv", "wood,a,y\n"+trees("K,A,I")), o))
	defer first.Close()
	o.Table = data.TableOptions{Like: first.Info().Source.Features}
	expect(t, ebbtest.Write(t, "2.csv", "y,A,note,wood\n1,7,x,elm\n"), o, "float32[1,4][0 1 0 7] int64[1][1]")
	expect(t, ebbtest.Write(t, "2.csv", "y,a,wood\n1,7,yew\n"), o, `line 2: column "wood" has "yew", which is not one of its categories`)
}

func TestTheDigestFollowsTheValuesAndNotTheirSpelling(t *testing.T) {
	digest := func(text string) uint64 {
		table := ebbtest.Must(data.CSV(ebbtest.Write(t, t.TempDir()+"/t.csv", text), strict(nil)))
		defer table.Close()
		return table.Info().Source.Digest
	}
	plain := digest("a,b,y\n1.5,2,0\n3,4,1\n")
	if plain != digest("A;B;y\r\n1,50;2;0,0\r\n3;4e0;1\r\n") || plain == digest("a,b,y\n1.5,2,1\n3,4,0\n") || plain == digest("a,b,y\n1.5,2,0\n3,5,1\n") {
		t.Error("only other values should give another digest")
	}
}

func TestTablesOfTexts(t *testing.T) {
	t.Chdir(t.TempDir())
	read := func(name, text string, change func(*data.Options)) string {
		o := data.Options{Strict: true, Classes: data.ClassOptions{Any: true}}
		if change != nil {
			change(&o)
		}
		texts, err := data.TextTable(context.Background(), ebbtest.Write(t, name, text), o)
		if err != nil {
			return err.Error()
		}
		defer texts.Close()
		got := fmt.Sprint(texts.Info().Classes)
		for i := texts.Info().Examples - 1; i >= 0; i-- {
			pair, class, err := texts.At(i)
			ebbtest.Check(t, err)
			got += fmt.Sprintf(" %q %d", pair, class)
		}
		return got
	}
	const want = `[bad good] ["1984"] 1 ["dull; long"] 0 ["fine, really"] 1`
	for name, text := range map[string]string{
		"plain.csv":    "text,label\n\"fine, really\",good\ndull; long,bad\n1984,good\n",
		"excel.csv":    "\ufeffMood;Opinion\r\ngood;fine, really\r\nbad;\"dull; long\"\r\ngood;1984\r\n",
		"nameless.tsv": "good\tfine, really\nbad\tdull; long\ngood\t1984\n",
		"more.csv":     ",id,text,stars,label\n0,a,\"fine, really\",4,good\n1,b,dull; long,1,bad\n2,c,1984,5,good\n",
		"lines.jsonl":  `{"text":"fine, really","label":"good"}` + "\n\n" + `{"label":"bad","text":"dull; long"}` + "\n" + `{"text":1984,"label":"good"}`,
	} {
		if got := read(name, text, nil); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
	const stray = "text\tlabel\n\"Hi\" he said\t1\nbye\t0\nso \"long\"\t0\n"
	for _, c := range []struct {
		text   string
		change func(*data.Options)
		want   string
	}{
		{"text,label\n\"two\nlines\",1\none,0\n", nil, `["one"] 0 ["two\nlines"] 1`},
		{stray, nil, "line 2: a cell starts with a quote"},
		{stray, func(o *data.Options) { o.Table.NoQuotes = true }, `["bye"] 0 ["\"Hi\" he said"] 1`},
		{"text,label\na,0\nb,1\nc, d,1\n", nil, "line 4: it has 3 cells"},
		{"text,label\na,0\n,1\n", nil, `line 3: column "text" is empty`},
		{"text,label\na,x\ntext,label\nb,y\n", nil, "line 3: its label \"label\" repeats the header"},
		{"p,q,label\na,b,0\nc,d,1\n", nil, "--features"},
		{"p,q,label\na,b,0\nc,d,1\n", func(o *data.Options) { o.Table.Features = []string{"q", "p"} }, `["d" "c"] 1`},
	} {
		if got := read("t.csv", c.text, c.change); !strings.Contains(got, c.want) {
			t.Errorf("%q: got %s, want %s", c.text, got, c.want)
		}
	}
}
