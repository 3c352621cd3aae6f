package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/serve/jobs"
)

type natsFlags struct{ url, credentials, authority string }

func (f *natsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "nats", "", "the `URL` of a NATS server with JetStream")
	flags.StringVar(&f.credentials, "nats-creds", "", "a `FILE` of NATS credentials")
	flags.StringVar(&f.authority, "nats-ca", "", "a PEM `FILE` of the authority that signed the NATS server's certificate")
}

func (f *natsFlags) connect(log *slog.Logger) (*nats.Conn, error) {
	options := append(jobs.ConnectOptions(),
		nats.Name("ebb"), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("the NATS server is away", "error", err) }),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info("the NATS server is back") }),
	)
	if f.credentials != "" {
		options = append(options, nats.UserCredentials(f.credentials))
	}
	if f.authority != "" {
		options = append(options, nats.RootCAs(f.authority))
	}
	conn, err := nats.Connect(f.url, options...)
	if err != nil {
		return nil, fmt.Errorf("cannot reach NATS at %s: %w", f.url[strings.LastIndex(f.url, "@")+1:], err) // without a password
	}
	return conn, nil
}

type submitResult struct {
	Jobs   int      `json:"jobs"`
	Sent   int      `json:"sent"`
	Done   int      `json:"done"`
	Failed []string `json:"failed"`
	// Truncated counts the texts that lost their ends.
	Truncated int `json:"truncated,omitempty"`
}

func submitCommand(common *commonFlags) *cobra.Command {
	var (
		server natsFlags
		output string
		corpus corpus
	)
	command := &cobra.Command{
		Use:   "submit NAME FOLDER|TEXTS",
		Short: "Send a folder of inputs, or texts to embed, to the workers of a model, and gather the outputs",
		Example: "  ebb submit ocr_det pages --nats nats://localhost:4222 -o results\n" +
			"  ebb submit sentence-transformers/all-MiniLM-L6-v2 corpus.jsonl --nats nats://localhost:4222 -o vectors",
		Args: cobra.ExactArgs(2),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) (err error) {
			defer corpus.close()
			submit, kind := jobs.Submit, "an ONNX model"
			files, err := listJobs(args[1], output)
			switch {
			case errors.Is(err, errNoArrays):
				submit, kind = jobs.SubmitTexts, "an embedding model"
				files, err = corpus.divide(c, args[0], args[1], output)
			case err == nil && corpus.hasSettings():
				err = errors.New("--prompt, --prompt-name and --dimensions are for texts, and the folder has NumPy files")
			case err == nil && strings.Contains(args[0], "/"):
				err = fmt.Errorf("%q can only name an embedding model, since it has a slash, and the folder has NumPy files rather than texts", args[0])
			}
			if err != nil {
				return err
			}
			conn, err := server.connect(slog.New(slog.NewTextHandler(c.ErrOrStderr(), nil)))
			if err != nil {
				return err
			}
			defer conn.Close()
			rt, err := common.runtime()
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, rt.Close()) }()
			bar := newProgress(c.ErrOrStderr(), common.json)
			p, err := submit(c.Context(), conn, rt, args[0], files, func(p jobs.Progress) {
				label := fmt.Sprintf("%d of %d done, %d sent, %d failed", p.Done, len(files), p.Sent, len(p.Failures))
				if p.Unserved {
					label += fmt.Sprintf(", no worker serves %q as %s yet", args[0], kind)
				}
				bar.show(p.Done+len(p.Failures), len(files), label)
			})
			bar.finish()
			corpus.nameOrigins(p.Failures)
			if err != nil {
				return errors.Join(append(p.Failures, fmt.Errorf("%w: run the same command to continue", err))...)
			}
			if err := corpus.join(); err != nil {
				return errors.Join(append(p.Failures, err)...)
			}
			result := submitResult{len(files), p.Sent, p.Done, []string{}, corpus.truncated}
			for _, failure := range p.Failures {
				result.Failed = append(result.Failed, failure.Error())
			}
			err = common.report(c, result, func(w io.Writer) {
				fmt.Fprintf(w, "%d of %d done, in %s; %d sent now, %d failed\n", p.Done, len(files), output, p.Sent, len(p.Failures))
				if corpus.truncated > 0 {
					fmt.Fprintf(w, "%d texts were too long for the model, and lost their ends\n", corpus.truncated)
				}
			})
			return cmp.Or(err, errors.Join(p.Failures...))
		}),
	}
	server.register(command.Flags())
	corpus.register(command.Flags())
	command.Flags().StringVarP(&output, "output", "o", "", "the `FOLDER` for the outputs, one .npz file for each input")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("nats"), command.MarkFlagRequired("output")))
	return command
}

var errNoArrays = errors.New("there is no .npz or .npy file")

// listJobs pairs a folder's NumPy files with their outputs.
func listJobs(from, to string) ([]jobs.File, error) {
	if info, err := os.Stat(from); err == nil && !info.IsDir() {
		return nil, errNoArrays
	}
	files, err := pairFiles(from, to, ".npz", ".npy")
	if err != nil || files == nil {
		return nil, cmp.Or(err, errNoArrays)
	}
	if err := os.MkdirAll(to, 0o777); err != nil {
		return nil, err
	}
	source, _ := os.Stat(from)
	if target, _ := os.Stat(to); os.SameFile(source, target) {
		return nil, errors.New("the outputs need a folder other than that of the inputs")
	}
	return files, atomicfile.Check(files[0].Output)
}

// pairFiles gives each file of a folder that has one of some extensions a .npz file in another folder.
func pairFiles(from, to string, extensions ...string) (files []jobs.File, err error) {
	entries, err := os.ReadDir(from)
	if err != nil {
		return nil, err
	}
	sources := map[string]string{}
	for _, e := range entries {
		extension := filepath.Ext(e.Name())
		if e.IsDir() || e.Name()[0] == '.' || !slices.Contains(extensions, strings.ToLower(extension)) {
			continue
		}
		output := strings.TrimSuffix(e.Name(), extension) + ".npz"
		if other, taken := sources[output]; taken {
			return nil, fmt.Errorf("%s and %s would both give %s", other, e.Name(), output)
		}
		sources[output], files = e.Name(), append(files, jobs.File{Input: filepath.Join(from, e.Name()), Output: filepath.Join(to, output)})
	}
	return files, nil
}
