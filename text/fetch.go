package text

import (
	"context"
	"fmt"

	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/internal/arch"
)

// A LoadOption changes how [Load] finds a model.
type LoadOption func(*loadOptions)

type loadOptions struct{ hub *hub.Client }

// WithHub fetches a model with this client, in place of [hub.FromEnvironment]. Use it to follow the progress of
// downloads, or to set the cache or the token in code.
func WithHub(client *hub.Client) LoadOption { return func(o *loadOptions) { o.hub = client } }

// fetch returns the local path of a model that is given by its path or by its name on the hub.
func fetch(ctx context.Context, name string, options []LoadOption) (string, error) {
	if !hub.IsName(name) {
		return name, nil
	}
	var o loadOptions
	for _, option := range options {
		option(&o)
	}
	if o.hub == nil {
		o.hub = hub.FromEnvironment()
	}
	folder, err := o.hub.Fetch(ctx, name, arch.FetchEncoder)
	if err != nil {
		return "", fmt.Errorf("no such file or folder, and from the hub: %w", err)
	}
	return folder, nil
}
