package training

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/compile/finetune"
	"github.com/ebb/ebb/internal/compile/rewrite"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// ONNX is the task of training an ONNX file.
type ONNX struct {
	File string
	Open Source
	Loss Loss
	// Train and Freeze list patterns for weights, as [finetune.Survey.Select] takes them. If Train is
	// empty, it stands for all weights. Those that match Freeze are not trained, whatever Train says.
	Train, Freeze []string
	// NewHead replaces the last layer by one with as many outputs as the labels need.
	NewHead bool

	// The first Load works these out.
	data      *Data
	options   ebb.TrainableOptions
	criterion criterion
	outline   Model // has only the fields that need no runtime
}

// Load implements [Task].
func (o *ONNX) Load(ctx context.Context, rt *ebb.Runtime, start Start) (*Model, error) {
	if o.data == nil {
		file, err := onnx.OpenEditable(o.File)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(o.prepare(file, start), file.Close()); err != nil {
			return nil, err
		}
	}
	model, err := rt.LoadTrainableWith(ctx, o.File, o.options)
	if err != nil {
		return nil, err
	}
	m := o.outline
	m.Parameters, _ = model.Parameters()
	m.Weights = model.Tensors()
	m.Loss, m.Evaluate = o.trace(rt, model, false), o.trace(rt, model, true)
	m.Identity = func() (map[string]string, error) {
		digest, err := model.FrozenDigest()
		return map[string]string{"frozen weights": digest, "examples": o.data.Fingerprint, "loss settings": o.Loss.String()}, err
	}
	m.Save = func(path string) error { return atomicfile.Write(path, model.Save) }
	m.Close = func() error { return errors.Join(m.Loss.Close(), m.Evaluate.Close(), model.Close()) }
	return &m, nil
}

// prepare chooses what to train, and opens the examples.
func (o *ONNX) prepare(file *onnx.Editable, start Start) error {
	survey, head, err := o.survey(file)
	if err != nil {
		return fmt.Errorf("%s: %w", o.File, err)
	}
	trained, err := o.choose(survey, head, start)
	if err != nil {
		return err
	}
	warnOfMerged(survey, trained, start.Warn)
	metadata, err := file.ReadMetadata()
	if err != nil {
		return err
	}
	o.criterion = criterion{o.Loss, activationOf(file.Graph.Outputs[0])}
	o.data, err = o.Open(Need{
		Start: start, Inputs: ports(file.Inputs), Outputs: ports(file.Outputs), Loss: o.Loss, NewHead: o.NewHead,
		Probabilities: o.criterion.activation != "", Properties: metadata.Properties,
	})
	if err != nil {
		return err
	}
	o.options = ebb.TrainableOptions{TrainNormalization: true, Seed: start.Seed, Properties: o.data.Properties}
	o.outline = Model{Training: datasetExamples{o.data.Training, o.criterion.weigh, o.data.GiveWarnings}, Summary: o.data.Summary}
	if o.data.Validation != nil {
		o.outline.Validation = datasetExamples{o.data.Validation, o.criterion.weigh, o.data.GiveWarnings}
	}
	o.setFrozen(survey, trained)
	if head == nil {
		return nil
	}
	return o.setHead(head, len(file.Outputs[0].Shape))
}

func (o *ONNX) survey(file *onnx.Editable) (survey *finetune.Survey, head *finetune.Head, err error) {
	modules, err := file.Modules()
	if err = errors.Join(err, file.CheckSize(), rewrite.Check(file.Graph)); err != nil {
		return nil, nil, err
	}
	survey = finetune.Find(file.Graph, file.Stored, modules)
	if len(survey.Weights) == 0 || len(file.Outputs) == 0 {
		return nil, nil, errors.New("it has no float32 weights to train")
	}
	if o.NewHead {
		head, err = finetune.FindHead(file.Model, file.Stored)
	}
	return survey, head, err
}

// setFrozen puts the choice of weights into the options and the summary.
func (o *ONNX) setFrozen(survey *finetune.Survey, trained []bool) {
	m, isTrained := &o.outline, map[string]bool{}
	var trainedNames, frozenNames, normalizing []string
	for i, w := range survey.Weights {
		switch {
		case trained[i]:
			trainedNames, isTrained[w.Name] = append(trainedNames, w.Name), true
			continue
		case w.Normalizes:
			normalizing = append(normalizing, w.Name)
		}
		frozenNames, m.FrozenNumbers = append(frozenNames, w.Name), m.FrozenNumbers+int64(w.Shape.Len())
	}
	m.TrainedNames, m.FrozenNames, m.FrozenTensors = listSome(trainedNames), listSome(frozenNames), len(frozenNames)
	if normalizing != nil {
		m.FrozenNames += fmt.Sprintf(" (the input is only normalized by %s)", listSome(normalizing))
	}
	o.options.Frozen = func(name string) bool { return !isTrained[name] }
}

// setHead sizes the new head for the labels. The rank is that of the model's output, or 0 if it is not declared.
func (o *ONNX) setHead(head *finetune.Head, rank int) error {
	columns := o.data.Training.Info().Columns
	label := columns[len(columns)-1]
	switch {
	case o.Loss.Classes() && !tensor.IsFloat(label.Type):
		o.options.Classes = len(o.data.Summary.Classes)
		if o.options.Classes < 2 {
			return fmt.Errorf("a new head needs at least two classes, and the examples have %d", o.options.Classes)
		}
	case len(label.Shape) == 0 || len(label.Shape) == rank-2: // one number for each example, position or pixel
		o.options.Classes = 1
	default:
		o.options.Classes = label.Shape[classAxes(len(label.Shape) + 1)[0]-1]
	}
	line := Line{"New head", fmt.Sprintf("%q, with %d outputs in place of %d", head.Weight.Name, o.options.Classes, head.Classes)}
	o.outline.Summary.Lines = append(slices.Clone(o.outline.Summary.Lines), line)
	return nil
}

// trace returns the program of the loss, or of the loss and the accuracy in evaluation mode. Its last input is the labels.
func (o *ONNX) trace(rt *ebb.Runtime, model *ebb.Trainable, evaluating bool) *ebb.Program {
	call := model.Call
	if evaluating {
		call = model.Evaluate
	}
	return rt.Trace(func(s *ebb.Scope, batch ...*ebb.Tensor) ([]*ebb.Tensor, error) {
		outputs, err := call(s, adapt(s, model.Inputs(), batch[:len(batch)-1])...)
		if err != nil {
			return nil, err
		}
		loss, accuracy, err := o.criterion.compare(s, outputs[0], batch[len(batch)-1])
		if !evaluating || accuracy == nil {
			return []*ebb.Tensor{loss}, err
		}
		return []*ebb.Tensor{loss, accuracy}, err
	})
}

// Close implements [Task].
func (o *ONNX) Close() error {
	if o.data == nil {
		return nil
	}
	return o.data.Close()
}

func ports(declared []graph.Port) (ports []ebb.Port) {
	for _, p := range declared {
		ports = append(ports, ebb.Port{Name: p.Name, Type: p.Type, Shape: p.Shape, Optional: p.Optional})
	}
	return ports
}

// activationOf returns the operator that makes probabilities of an output, or "" if there is none.
func activationOf(output *graph.Value) string {
	n := output.Producer
	for n != nil && slices.Contains([]string{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}, n.Op) {
		n = n.Inputs[0].Producer
	}
	if n != nil && (n.Op == "Softmax" || n.Op == "Sigmoid") {
		return n.Op
	}
	return ""
}

// adapt casts a batch to the floating-point types of a model's inputs. It also reshapes examples
// that have the right number of elements but a different number of axes.
func adapt(s *ebb.Scope, ports []ebb.Port, batch []*ebb.Tensor) []*ebb.Tensor {
	batch = slices.Clone(batch)
	for i, p := range ports[:min(len(ports), len(batch))] {
		shape := batch[i].Shape()
		if len(p.Shape) > 0 && len(p.Shape) != len(shape) && !slices.Contains(p.Shape[1:], -1) && tensor.Shape(p.Shape[1:]).Len() == tensor.Shape(shape[1:]).Len() {
			batch[i] = s.Reshape(batch[i], append(shape[:1], p.Shape[1:]...)...)
		}
		if p.Type != batch[i].DType() && tensor.IsFloat(p.Type) {
			batch[i] = s.Cast(batch[i], p.Type)
		}
	}
	return batch
}
