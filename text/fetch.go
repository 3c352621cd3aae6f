package text

import (
	"context"
	"fmt"

	"github.com/ebb/ebb/hub"
	"github.com/ebb/ebb/text/internal/generate"
)

// A LoadOption changes how [Load] or [LoadGenerator] finds and opens a model.
type LoadOption func(*loadOptions)

type loadOptions struct {
	hub          *hub.Client
	quantization string
	promptCache  generate.CacheLimits

	adapterNames, adapterFolders []string
}

// WithHub fetches a model with this client, in place of [hub.FromEnvironment]. Use it to follow the progress of
// downloads, or to set the cache or the token in code.
func WithHub(client *hub.Client) LoadOption { return func(o *loadOptions) { o.hub = client } }

func newLoadOptions(options []LoadOption) *loadOptions {
	o := &loadOptions{promptCache: defaultPromptCache}
	for _, option := range options {
		option(o)
	}
	return o
}

// fetch returns the local path of a model that is given by its path or by its name on the hub.
func fetch(ctx context.Context, name string, o *loadOptions, files hub.Choice) (string, error) {
	if !hub.IsName(name) {
		return name, nil
	}
	client := o.hub
	if client == nil {
		client = hub.FromEnvironment()
	}
	path, err := client.FetchModel(ctx, name, files)
	if err != nil {
		return "", fmt.Errorf("no such file or folder here, so it is taken as a name on the hub: %w", err)
	}
	return path, nil
}
