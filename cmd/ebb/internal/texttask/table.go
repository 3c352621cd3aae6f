package texttask

import (
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/text"
)

// FromTable returns the source of a classifier's examples, which are in the file of that name.
func FromTable(name string, texts *data.Texts) Source { return tableSource{texts, name} }

type tableSource struct {
	*data.Texts
	name string
}

func (s tableSource) Name() string { return s.name }
func (s tableSource) Len() int     { return s.Info().Examples }

func (s tableSource) At(i int) (text.Example, int, error) {
	texts, class, err := s.Texts.At(i)
	if err != nil {
		return text.Example{}, 0, err
	}
	e := text.Example{Text: texts[0], Class: class}
	if len(texts) > 1 {
		e.Second = &texts[1]
	}
	return e, s.Line(), nil
}
