package arch

var ParseDecoderConfig = parseDecoderConfig

func RopeOf(c *DecoderConfig) (rates []float32, magnitude float32) {
	return c.rope.rates, float32(c.rope.magnitude)
}
