// Package project has only tests, of the module as a whole: its layers, its public API and its links.
package project
