// Package peft reads LoRA adapters in the format of Hugging Face's PEFT library, and names what is written in it.
//
// An adapter is a folder with a configuration and a safetensors file. For each linear layer that it changes, which PEFT
// calls a module, it has two thin matrices A and B, and the layer then computes x*Wᵀ + scale * x*Aᵀ*Bᵀ.
package peft

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// The files of an adapter's folder.
const (
	ConfigFile  = "adapter_config.json"
	WeightsFile = "adapter_model.safetensors"
)

// Layer is a linear layer of a model, by the name that transformers has for it.
type Layer struct {
	Name    string
	In, Out int
}

// Module is what an adapter has for one layer.
type Module struct {
	// A is float32 [rank, in], and B is float32 [out, rank]. Their names are those in the file.
	A, B  *weight.Weight
	Scale float64
}

// Adapter is an adapter whose weights have not been read.
type Adapter struct {
	Config *Config
	// Modules are by the names of their layers.
	Modules map[string]Module
	// Files are open, and whoever uses the weights closes them.
	Files []*weight.File
}

// TensorNames returns the names in the file of a layer's two matrices.
func TensorNames(layer string) (a, b string) {
	const prefix = "base_model.model."
	return prefix + layer + ".lora_A.weight", prefix + layer + ".lora_B.weight"
}

// Open opens the adapter in a folder, for a model with the given layers. It fails unless all of its weights suit them.
func Open(folder string, layers []Layer) (*Adapter, error) {
	file := filepath.Join(folder, ConfigFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s is not the folder of an adapter: %w", folder, err)
	}
	config, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	file = filepath.Join(folder, WeightsFile)
	weights, err := safetensors.OpenFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s (PyTorch's .bin files are not read)", folder, WeightsFile)
	} else if err != nil {
		return nil, err
	}
	a := &Adapter{Config: config, Modules: map[string]Module{}, Files: weights.Files}
	if err := a.match(weights, layers); err != nil {
		return nil, errors.Join(fmt.Errorf("%s does not suit the model: %w", file, err), weights.Close())
	}
	return a, nil
}

func (a *Adapter) match(weights *safetensors.Weights, layers []Layer) error {
	used := map[string]bool{}
	for _, layer := range layers {
		nameOfA, nameOfB := TensorNames(layer.Name)
		if !weights.Has(nameOfA) && !weights.Has(nameOfB) {
			continue
		}
		rank := a.Config.RankOf(layer.Name)
		if rank < 1 {
			return fmt.Errorf("its rank for %s is %d", layer.Name, rank)
		}
		down, err := weights.Float(nameOfA, tensor.Shape{rank, layer.In})
		if err != nil {
			return err
		}
		up, err := weights.Float(nameOfB, tensor.Shape{layer.Out, rank})
		if err != nil {
			return err
		}
		a.Modules[layer.Name] = Module{down.Cast(tensor.Float32), up.Cast(tensor.Float32), a.Config.ScaleOf(layer.Name)}
		used[nameOfA], used[nameOfB] = true, true
	}
	for _, name := range weights.Names() {
		switch {
		case used[name]:
		case strings.Contains(name, "lm_head") || strings.Contains(name, "lora_embedding"):
			return fmt.Errorf("it has the weight %q, and adapting the embeddings or lm_head is not implemented", name)
		default:
			return fmt.Errorf("its weight %q belongs to none of the model's linear layers", name)
		}
	}
	if len(used) == 0 {
		return errors.New("it has no weights")
	}
	return nil
}

// Close closes the adapter's files.
func (a *Adapter) Close() (err error) {
	for _, f := range a.Files {
		err = errors.Join(err, f.Close())
	}
	return err
}
