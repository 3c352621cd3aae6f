package buffertable

import (
	"strings"
	"testing"
)

const canonical = "id,lower,upper,size,offset\n\"a,b\",0,2,8,0\nc,1,3,4,0\n"

func rewritten(text string) (string, error) {
	var out strings.Builder
	table, err := Read(strings.NewReader(text))
	if err == nil {
		err = table.Write(&out)
	}
	return out.String(), err
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		canonical,
		"\uFEFFID;Lower;Upper;Size\r\na,b;0;2;8\r\n;;;\r\nc; 1 ;3;4.0",
		"My \"buffers\"\r\rsize\tnote\tid\tupper\tlower\r8\t\ta,b\t2\t0\r4\tx\tc\t3\t1\r",
	} {
		if got, err := rewritten(text); got != canonical {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestBadTablesNameTheLineAndTheCause(t *testing.T) {
	const header = "id,lower,upper,size\n"
	for text, cause := range map[string]string{
		"":                        "no header",
		header + "Total,1,3,12\n": "row of totals",
		"1,2,3,4\n":               "no header",
		header + "a,0,1\n":        "line 2: its size is missing",
		header + "\na,0,1,1.5\n":  `line 3: its size "1.5"`,
		header + "a,-1,1,1\n":     `its lower "-1"`,
		header + "a,2,2,1\n":      "is empty",
		header + "a,0,1,1,024\n":  "line 2: it has more cells",
		header + strings.Repeat("a,0,1,1\n", 10_000): "over the limit",
	} {
		if _, err := rewritten(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error that says %q", err, cause)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(canonical)
	f.Fuzz(func(t *testing.T, text string) {
		if once, err := rewritten(text); err == nil {
			if twice, err := rewritten(once); twice != once {
				t.Errorf("%q became %q, %v", once, twice, err)
			}
		}
	})
}
