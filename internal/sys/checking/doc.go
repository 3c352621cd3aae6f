// Package checking says whether this build spends time on finding its own faults: it
// poisons freed memory, guards the ends of blocks, checks that instructions declare what
// they touch, and records where each tensor was made.
package checking
