package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/codepages"
	"github.com/ebb/ebb/cmd/ebb/internal/listen"
	"github.com/ebb/ebb/internal/run/settings"
	"github.com/ebb/ebb/serve"
	"github.com/ebb/ebb/serve/jobs"
	"github.com/ebb/ebb/text"
)

const (
	defaultAddress = "127.0.0.1:8000"
	// Connections live on the Go heap, so concurrent requests leave this much of the budget unused.
	connectionBytes = 12 * ebb.MiB
)

type serveFlags struct {
	listen    listen.Config
	handler   serve.Config
	worker    jobs.Config
	nats      natsFlags
	language  languageFlags
	tokenFile string
}

func serveCommand(common *commonFlags) *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve [NAME=]MODEL...",
		Short: "Serve models over HTTP, or take their jobs from NATS, inside one budget",
		Example: "  ebb serve ocr_det.onnx resnet=models/resnet50.onnx --budget 256MiB\n" +
			"  ebb serve sentence-transformers/all-MiniLM-L6-v2 --budget 96MiB\n" +
			"  ebb serve HuggingFaceTB/SmolLM2-135M-Instruct --quantize q8 --budget 256MiB\n" +
			"  ebb serve ocr_det.onnx --budget 256MiB --nats nats://localhost:4222",
		Args: cobra.MinimumNArgs(1),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) (err error) {
			f.handler.Logger = slog.New(slog.NewTextHandler(c.ErrOrStderr(), nil))
			if common.json {
				f.handler.Logger = slog.New(slog.NewJSONHandler(c.ErrOrStderr(), nil))
			}
			f.handler.Token, err = f.token()
			if err != nil {
				return err
			}
			rt, err := common.runtime(func(s *settings.Settings) { s.Slack = connectionBytes })
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, rt.Close()) }()
			models, err := loadServed(c, common, rt, &f.language, args)
			if err != nil {
				return err
			}
			for name, g := range models.generators {
				warning, err := g.Warning(c.Context())
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				if warning != "" {
					f.handler.Logger.Warn(warning, "model", name)
				}
			}
			return f.serve(c.Context(), rt, models)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&f.listen.Address, "addr", "", "listen on `HOST:PORT` (default "+defaultAddress+", or no HTTP at all with --nats)")
	flags.StringVar(&f.listen.Certificate, "tls-cert", "", "serve HTTPS with the certificate in a PEM `FILE`")
	flags.StringVar(&f.listen.Key, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	flags.StringVar(&f.tokenFile, "token-file", "", "require the bearer token in a `FILE` (default: $EBB_TOKEN, if set)")
	flags.IntVar(&f.handler.Queue, "queue", serve.DefaultQueue, "maximum number of requests that wait or run at once")
	flags.DurationVar(&f.handler.Timeout, "timeout", serve.DefaultTimeout, "time limit for a client to send its request, and again to receive the reply")
	flags.BoolVar(&f.handler.StrictJSON, "strict-json", false, "write NaN and infinities as strings, so that every reply is valid JSON")
	flags.IntVar(&f.worker.Jobs, "jobs", jobs.DefaultJobs, "maximum number of NATS jobs at once")
	flags.DurationVar(&f.worker.Lease, "lease", jobs.DefaultLease, "how long a worker may be silent before its NATS jobs go to others")
	f.language.register(flags)
	f.nats.register(flags)
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return command
}

func (f *serveFlags) token() (string, error) {
	if f.tokenFile == "" {
		return strings.TrimSpace(os.Getenv("EBB_TOKEN")), nil
	}
	text, err := os.ReadFile(f.tokenFile)
	token := string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))))
	if err == nil && (token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })) {
		err = fmt.Errorf("%s should hold a token: one word of ASCII", f.tokenFile)
	}
	return token, err
}

// serve returns once ctx has ended and all the work under way is done.
func (f *serveFlags) serve(ctx context.Context, rt *ebb.Runtime, models *servedModels) error {
	log, registry := f.handler.Logger, prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	f.handler.Registry, f.worker.Registry, f.worker.Logger = registry, registry, log
	f.handler.Versions, f.handler.Generators = models.versions, models.generators
	handler, err := serve.NewWithText(rt, models.tensors, models.texts, f.handler)
	if err != nil {
		return err
	}
	setGCPercent(25) // network code and connections leave less of the overhead for garbage
	codepages.Shed()
	log.Info("loaded", "models", slices.Sorted(maps.Keys(models.tensors)), "text_models", slices.Sorted(maps.Keys(models.texts)),
		"language_models", slices.Sorted(maps.Keys(models.generators)), "budget", size(rt.Stats().Budget))
	parts, ctx := errgroup.WithContext(ctx)
	if f.nats.url != "" {
		embedders := maps.Clone(models.texts)
		maps.DeleteFunc(embedders, func(_ string, m *text.Model) bool { return m.Kind() != text.Embedder })
		if len(models.tensors)+len(embedders) == 0 {
			return errors.New("jobs from NATS need an ONNX model or an embedding model: others are served over HTTP only")
		}
		conn, err := f.nats.connect(log)
		if err != nil {
			return err
		}
		defer conn.Close()
		worker, err := jobs.NewWorkerWithText(ctx, conn, rt, models.tensors, embedders, f.worker)
		if err != nil {
			return err
		}
		log.Info("taking jobs", "nats", conn.ConnectedAddr())
		parts.Go(func() error { return worker.Run(ctx) })
	}
	if f.nats.url == "" || f.listen.Address != "" {
		f.listen.Address, f.listen.Logger = cmp.Or(f.listen.Address, defaultAddress), log
		f.listen.Queue, f.listen.Timeout = cmp.Or(f.handler.Queue, serve.DefaultQueue), cmp.Or(f.handler.Timeout, serve.DefaultTimeout)
		parts.Go(func() error { return listen.Serve(ctx, f.listen, handler) })
	}
	err = parts.Wait()
	if err == nil {
		log.Info("drained")
	}
	return err
}
