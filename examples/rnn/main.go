// Rnn trains an LSTM to predict the bytes of a text. It stops halfway, resumes from a
// checkpoint, and at the end writes some text of its own.
package main

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/examples/internal/lesson"
	"github.com/ebb/ebb/nn"
)

type writer struct {
	embed, predict nn.Layer
	memory         *nn.Recurrent
}

func (w *writer) build(net *nn.Net, d *lesson.Data) nn.Layer {
	w.embed, w.memory, w.predict = net.Embedding(d.Classes, 32), net.LSTM(32, 128), net.Linear(128, d.Classes)
	return nn.Sequential(w.embed, w.memory.Layer, w.predict)
}

// write runs the same layers eagerly, a byte at a time, and carries the state along.
func (w *writer) write(s *ebb.Scope) error {
	s.RecordGradients(false)
	var state nn.State
	advance := func(p nn.Pass, x *ebb.Tensor) (y *ebb.Tensor) {
		y, state = w.memory.Continue(p, x, nn.State{Hidden: state.Hidden.Move(), Cell: state.Cell.Move()})
		return y
	}
	model := nn.Sequential(w.embed, advance, w.predict)
	return lesson.Write(s, func(text []int64) *ebb.Tensor {
		return model(nn.Pass{Scope: s}, ebb.FromSlice(s, text[len(text)-1:], 1, 1).Move())
	})
}

func main() {
	w := new(writer)
	lesson.Main(lesson.Lesson{Data: lesson.Text, Model: w.build, Batch: 32, Epochs: 3, Rate: 1e-2, RestartHalfway: true, After: w.write})
}
