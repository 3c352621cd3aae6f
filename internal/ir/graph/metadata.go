package graph

import "slices"

// Metadata is what a model's file says about the model.
type Metadata struct {
	Producer, ProducerVersion string
	Description               string
	Version                   int64
	Properties                map[string]string
}

// AxisNames returns the name of each axis of an input or output, or nil if there is no such port or it has any rank.
func (m *Model) AxisNames(port string) []string {
	ports := slices.Concat(m.Inputs, m.Outputs)
	for _, d := range m.Defaults {
		ports = append(ports, d.Port)
	}
	for _, p := range ports {
		if p.Name == port && p.Shape != nil {
			names := make([]string, len(p.Shape))
			copy(names, p.Axes)
			return names
		}
	}
	return nil
}
