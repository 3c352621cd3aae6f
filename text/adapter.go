package text

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/arch"
)

// WithAdapter has [LoadGenerator] open the LoRA adapter in a folder of PEFT's, which a request then chooses by setting
// [Request.Adapter] to name. It may be given many times. Requests for different adapters share the model's weights and
// its steps, and each spends time only on its own adapter.
func WithAdapter(name, folder string) LoadOption {
	return func(o *loadOptions) {
		o.adapterNames, o.adapterFolders = append(o.adapterNames, name), append(o.adapterFolders, folder)
	}
}

// openAdapters returns what applies the generator's adapters, or nil if it has none.
func (g *Generator) openAdapters(d *arch.Decoder, o *loadOptions) (arch.Adapter, error) {
	for i, name := range o.adapterNames {
		if name == "" || slices.Contains(o.adapterNames[:i], name) {
			return nil, fmt.Errorf("%w: the adapter in %s needs a name of its own, and not %q", ErrInput, o.adapterFolders[i], name)
		}
	}
	if o.adapterNames == nil {
		return nil, nil
	}
	g.adapters = o.adapterNames
	return d.OpenAdapters(o.adapterFolders)
}
