package arch

import (
	"math/bits"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// MPNet is RoBERTa without token types, and with a learned bias for the distance from a query to a key, which all layers share.

func init() {
	families["mpnet"] = &family{prefix: "mpnet.", defaults: bertDefaults, encode: encodeMPNet, textHead: robertaHead, tokenHead: classifier}
}

// Distances fall into buckets, half of them for each direction. All distances from mpnetReach on share one.
const mpnetBuckets, mpnetReach = 32, 128

func encodeMPNet(b *builder) value {
	b.Config.Padding = 1 // transformers ignores the setting
	b.countFromPadding()
	buckets := make([]int32, 2*mpnetReach+1)
	for i := range buckets {
		buckets[i] = int32(mpnetBucket(i - mpnetReach))
	}
	table := b.floats(b.weight("encoder.relative_attention_bias.weight", mpnetBuckets, b.Config.Heads))
	bias := b.do("Transpose", b.do("Gather", table, b.constant(weight.FromDense("buckets", tensor.Vector(buckets...)))))

	names := bertLayers
	names.query, names.key, names.value = "attention.attn.q", "attention.attn.k", "attention.attn.v"
	names.merge, names.normOfAttention = "attention.attn.o", "attention.LayerNorm"
	return b.layers(b.embeddings(false), names, bias)
}

// mpnetBucket gives each distance below 8 a bucket, and from there on two buckets to each doubling.
func mpnetBucket(keyAfterQuery int) int {
	bucket := max(keyAfterQuery, -keyAfterQuery)
	if bucket >= 8 {
		bucket = min(7+bits.Len(uint(bucket*bucket/64)), mpnetBuckets/2-1)
	}
	if keyAfterQuery > 0 {
		bucket += mpnetBuckets / 2
	}
	return bucket
}
