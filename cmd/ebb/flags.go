package main

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/mem"
)

type commonFlags struct {
	budget    int64
	threads   int
	wait      time.Duration
	json      bool
	device    []ebb.Option
	precision ebb.Precision
	group     *ebb.Group
}

func (c *commonFlags) register(flags *pflag.FlagSet) {
	flags.Func("budget", "the memory limit, a `SIZE` such as 64MiB, 1.5GB or 512m (default: what is free)", func(text string) (err error) {
		c.budget, err = parseSize(text)
		return err
	})
	flags.Func("threads", "use `N` threads (default: all cores)", func(text string) (err error) {
		c.threads, err = strconv.Atoi(text)
		if err != nil || c.threads < 1 {
			return errors.New("it should be a whole number, 1 or more")
		}
		return nil
	})
	flags.Func("device", "run on a `DEVICE`: cpu, cuda or cuda:N; the budget applies to its memory (default cpu)", c.setDevice)
	flags.Lookup("device").Annotations = map[string][]string{choicesKey: {"cpu", "cuda"}}
	flags.Func("precision", "multiply in a `TYPE`: f32, or bf16, which is less exact but halves the weights and can be faster; training ignores it (default f32)", c.setPrecision)
	flags.Lookup("precision").Annotations = map[string][]string{choicesKey: {string(ebb.PrecisionFloat32), string(ebb.PrecisionBFloat16)}}
	flags.DurationVar(&c.wait, "wait", mem.DefaultWait, "longest wait for memory")
	flags.BoolVar(&c.json, "json", false, "print one JSON object and nothing else")
}

func (c *commonFlags) setDevice(text string) (err error) {
	kind, number, numbered := strings.Cut(strings.ToLower(text), ":")
	ordinal, err := strconv.ParseUint(cmp.Or(number, "0"), 10, 16)
	c.device = nil
	switch {
	case kind == "cpu" && !numbered:
		return nil
	case kind != "cuda" || err != nil:
		return errors.New("it should be cpu, cuda, or cuda:N as in cuda:1")
	}
	option, err := onGPU(int(ordinal))
	c.device = append(c.device, option)
	return err
}

func (c *commonFlags) setPrecision(text string) error {
	c.precision = ebb.Precision(strings.ToLower(text))
	if c.precision != ebb.PrecisionFloat32 && c.precision != ebb.PrecisionBFloat16 {
		return errors.New("it should be f32 or bf16")
	}
	return nil
}

func (c *commonFlags) runtime(more ...ebb.Option) (*ebb.Runtime, error) {
	codepages.Shed() // the command line has been read
	common := []ebb.Option{ebb.WithBudget(c.budget), ebb.WithThreads(c.threads), ebb.WithWait(c.wait), ebb.WithPrecision(c.precision), ebb.WithGroup(c.group)}
	return ebb.New(slices.Concat(more, c.device, common)...)
}

// parseSize reads a bare k, m, g or t as a power of 1024, as Docker and Java do.
func parseSize(text string) (int64, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.TrimRight(text, "kmgt") != text {
		text += "i"
	}
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes == 0 || bytes > math.MaxInt64/2 || strings.Contains(text, ",") { // a comma could mark decimals or thousands
		return 0, errors.New("it should be a size such as 64MiB, 1.5GB, 512m or a number of bytes")
	}
	return int64(bytes), nil
}

// fileFlags are the flags of the commands that run one model on files.
type fileFlags struct {
	inputs, only   []string
	shapes         []feed.Shape
	pictures       feed.PictureOptions
	table          data.TableOptions
	output, report string
	labels         string
	top            int
}

func (f *fileFlags) registerInputs(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.inputs, "input", "i", nil, "a .npz `FILE`, NAME=FILE.npy or NAME=VALUE (repeatable), or a .npy file, a picture or a table for a model with one input")
	flags.StringArrayVar(&f.only, "only", nil, "compute only the output with this `NAME` (repeatable)")
	registerPictures(flags, &f.pictures)
}

func registerPictures(flags *pflag.FlagSet, pictures *feed.PictureOptions) {
	flags.Func("resize", "resize pictures to `WIDTHxHEIGHT` (default: the model's size, or else their own)", func(text string) error {
		shape, err := feed.ParseShape(text)
		if sides := shape.Sizes; err == nil && len(sides) > 0 && len(sides) <= 2 && slices.Min(sides) > 0 && slices.Max(sides) <= 1<<16 {
			pictures.Size = image.Pt(sides[0], sides[len(sides)-1])
			return nil
		}
		return errors.New("it should be a size such as 640x480, or 224 for a square")
	})
	flags.BoolVar(&pictures.Crop, "crop", false, "keep a picture's proportions and cut off its sides, rather than stretch it")
	flags.Func("mean", "subtract `R,G,B`, or one number, from a picture's values of 0 to 1", byChannel(&pictures.Mean, false))
	flags.Func("std", "then divide them by `R,G,B`, or one number", byChannel(&pictures.Deviation, true))
}

func (f *fileFlags) registerShapes(flags *pflag.FlagSet) {
	flags.Func("shape", "an input's shape in place of a file, as `NAME=1x3x224x224` (repeatable)", func(text string) error {
		shape, err := feed.ParseShape(text)
		f.shapes = append(f.shapes, shape)
		return err
	})
}

// byChannel returns the parser of a flag that takes one number, or one per colour channel.
func byChannel(to *[]float32, positive bool) func(string) error {
	return func(text string) error {
		*to = nil
		for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", []()", r) }) {
			x, err := strconv.ParseFloat(word, 32)
			if err != nil || !(math.Abs(x) <= 1) || positive && x <= 0 {
				return fmt.Errorf("%q is not a number on the scale of 0 to 1, such as 0.485: if it is on the scale of bytes, divide it by 255", word)
			}
			*to = append(*to, float32(x))
		}
		if len(*to) != 1 && len(*to) != 3 {
			return errors.New("it should be one number or three, such as 0.485,0.456,0.406")
		}
		return nil
	}
}

func (f *fileFlags) registerReport(flags *pflag.FlagSet) {
	flags.StringVar(&f.report, "report", "", "save a page with memory over time and a map of the arena to an HTML `FILE`")
}

func (f *fileFlags) register(flags *pflag.FlagSet) {
	f.registerInputs(flags)
	flags.StringVarP(&f.output, "output", "o", "", "save the outputs to a .npz `FILE`, or a single one to .npy")
}
