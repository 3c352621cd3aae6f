package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const maxRedirects = 10

// An etag names a blob, so it must be safe as a file's name.
var etagPattern = regexp.MustCompile(`^\w[\w-]{0,127}$`)

// An unreachableError is a failure that says nothing about the model, and may pass.
type unreachableError struct{ cause error }

func (e unreachableError) Error() string { return "the hub cannot be reached: " + e.cause.Error() }

func (e unreachableError) Unwrap() error { return e.cause }

// fileInfo is what the hub says of one file.
type fileInfo struct {
	commit, etag string
	size         int64
}

// send makes one request for a file.
func (f *fetch) send(ctx context.Context, method, file string, header http.Header) (*http.Response, error) {
	escaped := strings.ReplaceAll(url.PathEscape(file), "%2F", "/")
	return f.request(ctx, method, fmt.Sprintf("%s/resolve/%s/%s", f.repo, url.PathEscape(cmp.Or(f.commit, f.revision)), escaped), file, header)
}

// request asks for a path, which errors call file. It follows redirects, but those of a HEAD only within the
// hub, whose own answer describes the file. The token goes with the requests to the hub, and no others.
func (f *fetch) request(ctx context.Context, method, path, file string, header http.Header) (*http.Response, error) {
	endpoint, err := url.Parse(cmp.Or(f.Endpoint, DefaultEndpoint))
	if err != nil || endpoint.Host == "" {
		return nil, fmt.Errorf("the hub's address %q is no URL", f.Endpoint)
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(endpoint.String(), "/")+"/"+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	header.Set("User-Agent", "ebb")
	header.Set("Accept-Encoding", "identity") // or sizes and ranges would be those of a compressed form
	if f.Token != "" {
		header.Set("Authorization", "Bearer "+f.Token)
	}
	client := http.Client{Transport: f.Transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		leaves := next.URL.Host != endpoint.Host || next.URL.Scheme != endpoint.Scheme
		switch {
		case len(before) >= maxRedirects:
			return errors.New("there are too many redirects")
		case leaves && method == http.MethodHead:
			return http.ErrUseLastResponse
		case leaves: // net/http would keep it for a subdomain, or another port
			next.Header.Del("Authorization")
		}
		return nil
	}}
	response, err := client.Do(request)
	if failed, is := errors.AsType[*url.Error](err); is { // whose own text has the address, which may be signed
		return nil, unreachableError{cmp.Or(context.Cause(ctx), failed.Err)}
	}
	if err := f.refusal(response, file); err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	return response, nil
}

// refusal returns the error that a response stands for, or nil.
func (f *fetch) refusal(response *http.Response, file string) error {
	switch status, code := response.StatusCode, response.Header.Get("X-Error-Code"); {
	case status < http.StatusBadRequest:
		return nil
	case code == "RevisionNotFound":
		return fmt.Errorf("the model has no revision %q", f.revision)
	case code == "GatedRepo":
		return errors.New("the model is gated: accept its terms on the hub, and set HF_TOKEN")
	case code == "RepoNotFound", status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("it is neither a local path nor a model that the hub will give (status %d): check the name, and set HF_TOKEN if the model is private", status)
	case status == http.StatusNotFound:
		return missingError(file + " is not among the model's files")
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return unreachableError{fmt.Errorf("it answers with status %d", status)}
	default:
		return fmt.Errorf("the hub answers with status %d", status)
	}
}

func (f *fetch) withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := cmp.Or(f.AnswerTimeout, DefaultTimeout)
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it has not answered in %v", timeout))
}

// describe asks the hub for a file's commit, hash and size.
func (f *fetch) describe(ctx context.Context, file string) (fileInfo, error) {
	ctx, cancel := f.withAnswerTimeout(ctx)
	defer cancel()
	response, err := f.send(ctx, http.MethodHead, file, http.Header{})
	if err != nil {
		return fileInfo{}, err
	}
	defer response.Body.Close()
	// A large file is a redirect to other storage, and its own hash and size are in the X-Linked headers.
	h := response.Header
	info := fileInfo{commit: h.Get("X-Repo-Commit"), etag: strings.Trim(strings.TrimPrefix(cmp.Or(h.Get("X-Linked-Etag"), h.Get("Etag")), "W/"), `"`)}
	for r := response.Request.Response; r != nil && info.commit == ""; r = r.Request.Response {
		info.commit = r.Header.Get("X-Repo-Commit")
	}
	info.size, err = strconv.ParseInt(cmp.Or(h.Get("X-Linked-Size"), h.Get("Content-Length")), 10, 64)
	if err != nil || info.size < 0 || !commitPattern.MatchString(info.commit) || !etagPattern.MatchString(info.etag) {
		return fileInfo{}, unreachableError{errors.New("its answer lacks the file's commit, hash or size, so it may be a proxy's")}
	}
	return info, nil
}
