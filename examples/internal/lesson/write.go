package lesson

import (
	"fmt"
	"math/rand/v2"

	"github.com/ebb/ebb"
)

// Write samples a text one byte at a time, and prints it. Given the text so far, next must return
// logits whose last 256 elements are for the byte that follows.
func Write(s *ebb.Scope, next func(text []int64) *ebb.Tensor) error {
	text, random := []int64{'\n'}, rand.New(rand.NewPCG(1, 1))
	for range 200 {
		sharper := s.Mul(next(text).Move(), ebb.Full[float32](s, 2).Move())
		probabilities, err := ebb.ToSlice[float32](s.Softmax(sharper.Move(), -1).Move())
		if err != nil {
			return err
		}
		choice, left := int64(0), random.Float32()
		for probabilities = probabilities[len(probabilities)-256:]; choice < 255 && left >= probabilities[choice]; choice++ {
			left -= probabilities[choice]
		}
		text = append(text, choice)
	}
	written := make([]byte, len(text))
	for i, c := range text {
		written[i] = byte(c)
	}
	fmt.Printf("it writes %q\n", written[1:])
	return nil
}
