package op

// BFloat16 is the attribute of a MatMul, a convolution or a BlockAttention that rounds its operands to bfloat16, and
// adds their products in float32. The first two may have it only if the right operand is one matrix or filter,
// and the number of input channels in a group is even. Tiles inherit it, so they compute the same bits.
const BFloat16 = "bfloat16"
