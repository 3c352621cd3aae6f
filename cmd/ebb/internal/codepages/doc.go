// Package codepages keeps the pages of the program's own file out of its resident memory, as far as it can.
// They are more than the data of a small model, and most hold code that one command never runs.
package codepages
