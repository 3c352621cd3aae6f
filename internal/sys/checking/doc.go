// Package checking reports whether this build has the slow checks that find bugs in ebb itself. Such a
// build poisons freed memory, guards the ends of blocks, checks that instructions declare the
// memory that they access, and records where each tensor was made.
package checking
